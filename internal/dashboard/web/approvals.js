import { call, refresh, session } from './api.js';
import { badge, bytes, card, clock, confirm, empty, facts, field, h, link, number, raw, sentence, title, toast, until, update } from './dom.js';

function standing(a) {
  const tone = { waiting: 'ask', approved: 'allow', rejected: 'deny' }[a.state] ?? 'plain';
  return badge(tone, a.state === 'waiting' && a.needs > 1 ? `${a.approvers?.length ?? 0} of ${a.needs} approved` : a.state);
}

const remark = (a) => [`${until(a.expires)} left`, !a.held && 'its client has left, and may send it again', a.approvers?.length && `approved by ${a.approvers.join(', ')}`].filter(Boolean).join(' · ');

export const approvalsPage = (id) => (id ? requestPage(id) : queuePage());

// The queue has no button to approve: an answer is given where the request is shown.
function queuePage() {
  const list = h('section.card', { id: 'queue' });
  return {
    nodes: [h('div.heading', title('Approvals')), list],
    async load() {
      const { approvals, more } = await call('approvals');
      const mayOpen = session.may('approver');
      const item = (a, text = h('code', raw(a.headline))) => h('li', h('div.line', mayOpen ? link('approvals', a.id, text) : text, standing(a)),
        h('p.note', raw([a.task, a.user && `for ${a.user}`, bytes(a.size), remark(a)].filter(Boolean).join(' · '))));
      update(list, approvals.length ? h('ol.list', approvals.map((a) => item(a))) : empty('Nothing waits. A request that a policy’s ', h('code', 'ask'), ' rule matches is held here.'),
        more > 0 && h('p.note', `And ${number(more)} newer ones.`), !mayOpen && h('p.note', 'A viewer cannot open or answer requests.'));
    },
  };
}

function hexDump(base64, offset) {
  const data = atob(base64), lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = data.slice(at, at + 16);
    const hex = [...row].map((c) => c.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
    lines.push(`${(offset + at).toString(16).padStart(8, '0')}  ${hex.padEnd(47)}  ${row.replace(/[^ -~]/g, '.')}`);
  }
  return lines.join('\n');
}

const headerLines = (headers) => Object.entries(headers ?? {}).flatMap(([name, values]) =>
  values.filter((value) => value || name !== 'User-Agent').map((value) => h('div', raw(`${name}: ${value}`))));

// bodyOf shows one piece at a time. It has no scroll bar of its own, below which text could hide.
function bodyOf(first, failure) {
  const [text, place, starts] = [h('pre', { id: 'body' }), h('span.muted'), [0]];
  let piece = first, reached = 0;
  const draw = () => {
    const from = starts.at(-1);
    reached = Math.max(reached, piece.end);
    text.replaceChildren(piece.body_base64 ? hexDump(piece.body_base64, from) : raw(piece.body, { lines: true }));
    update(place, `Bytes ${number(from + 1)} to ${number(piece.end)} of ${number(piece.length)}`);
    [back.disabled, next.disabled] = [from === 0, piece.end === piece.length];
  };
  const go = async (offset, move) => {
    back.disabled = next.disabled = true;
    try {
      piece = await call('approval', { id: first.id, offset });
      move();
    } catch (error) {
      update(failure, raw(sentence(error.message)));
    }
    draw();
  };
  const back = h('button', { click: () => go(starts.at(-2), () => starts.pop()) }, 'Previous part');
  const next = h('button', { id: 'next', click: (_, { end } = piece) => go(end, () => starts.push(end)) }, 'Next part');
  draw();
  const isEncoded = first.body_base64 || (first.headers?.['Content-Encoding'] && !first.partial);
  return {
    unseen: () => first.length - reached,
    nodes: first.length > 0 && [h('h3', first.partial ? 'Its commands, without the pack that follows them' : `Body, ${bytes(first.length)}`),
      isEncoded && h('p.note', 'The body is not plain text.'), first.end < first.length && h('div.pager', place, back, next), text],
  };
}

function answerForm(d, body, failure) {
  const reason = h('input', { id: 'reason', maxlength: 200, autocomplete: 'off' });
  const send = async (verb) => {
    const a = await call(verb, { id: d.id, digest: d.digest, reason: reason.value });
    toast(a.state === 'waiting' ? `${a.approvers.length} of ${a.needs} have approved.` : sentence(a.state));
    location.hash = '#approvals';
  };
  const answer = (verb) => send(verb).catch((error) => { update(failure, raw(sentence(error.message))); refresh(); });
  const approve = () => (body.unseen() === 0 ? answer('approve') : confirm({
    heading: 'Approve without reading it all?', verb: 'Approve', tone: 'primary', text: `${number(body.unseen())} bytes of the body have not been shown.`,
  }, () => send('approve')));
  return h('fieldset', field('Reason (optional). If you reject, the sandbox sees it', reason),
    h('div.actions', h('button.danger', { id: 'reject', click: () => answer('reject') }, 'Reject'), h('button.primary.solid', { id: 'approve', click: approve }, 'Approve once')));
}

// The request is drawn once, and the answer names its digest: nothing changes under the reader.
function requestPage(id) {
  const [view, state, left, failure] = [h('div.columns'), h('span'), h('p.note'), h('p.failure', { role: 'alert' })];
  let form, drawing;
  async function draw() {
    const d = await call('approval', { id });
    const body = bodyOf(d, failure);
    form = answerForm(d, body, failure);
    view.replaceChildren(
      card('The exact request', h('p.note', 'The sandbox wrote everything in these boxes. Invisible characters are marked.'),
        d.operations && [h('h3', 'It asks to'), h('pre', d.operations.map((text) => h('div', raw(text))))],
        h('pre', { id: 'head' }, h('strong', raw(`${d.method} ${d.url}`)), headerLines(d.headers)), body.nodes,
        d.trailers && [h('h3', 'Trailers'), h('pre', headerLines(d.trailers))]),
      h('div.stack',
        card('Why it is held', facts([['Task', link('tasks', d.task, raw(d.task))], ['Agent', d.agent], ['User', d.user], ['Service', d.service], ['Rule', d.rule],
          ['It has read', d.after?.join(', ')], ['May be read as', d.overrides?.join(', ')], ['Digest', d.digest]])),
        card('What the task got just before', d.before?.length ? h('ol.list', d.before.map((r) => h('li', h('code', raw(`${r.method ?? ''} ${r.url}`.trim())),
          h('p.note', [clock(r.time), bytes(r.bytes), r.open ? 'still open' : r.status].filter(Boolean).join(' · '))))) : empty('Nothing.')),
        card('Your answer', left, failure, form)));
  }
  return {
    nodes: [h('div.heading', title('Held request ', state), h('a', { href: '#approvals' }, 'All approvals')), view],
    async load() {
      await (drawing ??= draw().catch((error) => view.replaceChildren(card('It cannot be shown', empty(raw(sentence(error.message)))))));
      if (!form) return;
      const { approvals, more } = await call('approvals');
      const a = approvals.find((one) => one.id === id);
      if (!a && more) return;
      form.disabled = !a || a.state === 'rejected';
      update(state, standing(a ?? { state: 'closed' }));
      update(left, a ? raw(sentence(remark(a))) : 'It has been answered, has expired, or its task has ended.');
    },
  };
}
