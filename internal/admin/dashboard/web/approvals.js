// The queue of approvals, and the page on which one request is read and answered.

import { call, refresh, session } from './api.js';
import {
  badge, bytes, card, clock, confirm, empty, facts, field, h, joinWithDots, link, number, raw, sentence,
  singleClick, title, toast, until, update,
} from './dom.js';

// Approve waits this long after a request is drawn, for a click that was aimed at something else.
const approveDelayMs = 800;

function stateBadge(a) {
  if (a.state !== 'waiting') return badge({ approved: 'allow', rejected: 'deny' }[a.state] ?? 'plain', a.state);
  return badge('ask', a.needs > 1 ? `${a.approvers?.length ?? 0} of ${a.needs} approved` : 'held');
}

const remark = (a) => joinWithDots(
  `${until(a.expires)} left`,
  !a.held && 'its client has disconnected, and may send it again',
  a.approvers?.length && `approved by ${a.approvers.join(', ')}`);

function queued(a) {
  const headline = h('code.headline', raw(a.headline));
  return h('li', { 'data-key': a.id },
    h('div.line', session.may('approver') ? link('approvals', a.id, headline) : headline, stateBadge(a)),
    h('p.note', raw(joinWithDots(a.task, a.user && `for ${a.user}`, bytes(a.size), remark(a)))));
}

export const approvalsPage = (id) => (id ? requestPage(id) : queuePage());

// The queue has no button to approve: an answer is given where the request is shown.
function queuePage() {
  const list = h('section.card', { id: 'queue' });
  return {
    nodes: [h('div.heading', title('Approvals')), list],
    async load() {
      const { approvals, more, partial } = await call('approvals');
      const none = empty('Nothing waits. A request that a policy’s ', h('code', 'ask'), ' rule matches is held here.');
      update(list,
        approvals.length ? h('ol.list', approvals.map(queued)) : !partial && none,
        more > 0 && h('p.note', `And ${number(more)} newer ones.`),
        partial && h('p.note', 'What waits at a gateway that does not answer is not shown.'),
        !session.may('approver') && h('p.note', 'A viewer cannot open or answer requests.'));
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

// bodyOf shows a body one piece at a time. It has no scroll bar of its own, below which text could hide.
function bodyOf(first, failure, onDraw) {
  const text = h('pre', { id: 'body' });
  const range = h('span.muted');
  const starts = [0]; // the offsets of the pieces up to the one that is shown
  let piece = first;
  let reached = 0;
  const draw = () => {
    const from = starts.at(-1);
    reached = Math.max(reached, piece.end);
    text.replaceChildren(piece.body_base64 ? hexDump(piece.body_base64, from) : raw(piece.body, { lines: true }));
    update(range, `Bytes ${number(from + 1)} to ${number(piece.end)} of ${number(piece.length)}`);
    back.disabled = from === 0;
    next.disabled = piece.end === piece.length;
    onDraw();
  };
  const go = async (offset, move) => {
    back.disabled = true;
    next.disabled = true;
    try {
      piece = await call('approval', { id: first.id, offset });
      move();
    } catch (error) {
      update(failure, raw(sentence(error.message)));
    }
    draw();
    text.scrollIntoView();
  };
  const back = h('button', { click: () => go(starts.at(-2), () => starts.pop()) }, 'Previous part');
  const goForward = () => {
    const { end } = piece;
    return go(end, () => starts.push(end));
  };
  const next = h('button', { id: 'next', click: goForward }, 'Next part');
  draw();
  const isEncoded = first.body_base64 || (first.headers?.['Content-Encoding'] && !first.partial);
  return {
    unseen: () => first.length - reached,
    nodes: first.length > 0 && [
      h('h3', bodyHeading(first)),
      isEncoded && h('p.note', 'The body is not plain text.'),
      text,
      first.end < first.length && h('div.pager', range, back, next),
    ],
  };
}

// With protocol postgres or ssh a request has no method, and its body is a statement or a command.
function bodyHeading(d) {
  if (!d.method) return d.partial ? 'What it sends, without the data that follows' : 'What it sends';
  return d.partial ? 'Its commands, without the pack that follows them' : `Body, ${bytes(d.length)}`;
}

// answerForm has the reason and both buttons. It asks again before it approves a body that was not all shown.
function answerForm(d, body, failure, yes) {
  const reason = h('input', { id: 'reason', maxlength: 200, autocomplete: 'off' });
  const send = async (verb) => {
    const a = await call(verb, { id: d.id, digest: d.digest, reason: reason.value });
    toast(a.state === 'waiting' ? `${a.approvers.length} of ${a.needs} have approved.` : sentence(a.state));
    location.hash = '#approvals';
  };
  const answer = (verb) => send(verb).catch((error) => {
    update(failure, raw(sentence(error.message)));
    refresh();
  });
  const approve = () => {
    if (body.unseen() === 0) return answer('approve');
    const text = `${number(body.unseen())} bytes of the body have not been shown.`;
    const question = { heading: 'Approve without reading it all?', verb: 'Approve', tone: 'primary', text };
    return confirm(question, () => send('approve'));
  };
  yes.addEventListener('click', singleClick(approve));
  const no = h('button.danger', { id: 'reject', click: singleClick(() => answer('reject')) }, 'Reject');
  return h('fieldset',
    field('Reason (optional). If you reject, the sandbox sees it', reason),
    h('div.actions', no, yes));
}

const exactRequest = (d, body) => card('The exact request',
  h('p.note', 'The sandbox wrote everything in these boxes. Invisible characters and long blanks are marked.'),
  d.operations && [h('h3', 'It asks to'), h('pre', d.operations.map((text) => h('div', raw(text))))],
  h('pre', { id: 'head' }, h('strong', raw(`${d.method} ${d.url}`.trim())), headerLines(d.headers)),
  body.nodes,
  d.trailers && [h('h3', 'Trailers'), h('pre', headerLines(d.trailers))]);

const earlier = (r) => h('li',
  h('code', raw(`${r.method ?? ''} ${r.url}`.trim())),
  h('p.note', joinWithDots(clock(r.time), bytes(r.bytes), r.open ? 'still open' : r.status)));

const context = (d) => h('div.stack',
  card('Why it is held', facts([
    ['Task', link('tasks', d.task, raw(d.task))],
    ['Agent', d.agent],
    ['User', d.user],
    ['Service', d.service],
    ['Rule', d.rule],
    ['It has read from', d.after?.join(', ')],
    ['May be read as', d.overrides?.join(', ')],
    ['Digest', d.digest],
  ])),
  card('What the task got just before', d.before?.length ? h('ol.list', d.before.map(earlier)) : empty('Nothing.')));

// The request is drawn once, and the answer names its digest: nothing changes under the reader.
// The answer comes below all of the request, so that none of it lies past the buttons.
function requestPage(id) {
  const view = h('div.stack');
  const state = h('span');
  const left = h('p.note');
  const failure = h('p.failure', { role: 'alert' });
  const yes = h('button.primary.solid', { id: 'approve' }, 'Approve once');
  let form, drawing, delayTimer;
  function delayApprove() {
    yes.disabled = true;
    clearTimeout(delayTimer);
    delayTimer = setTimeout(() => { yes.disabled = false; }, approveDelayMs);
  }
  async function draw() {
    const d = await call('approval', { id });
    const body = bodyOf(d, failure, delayApprove);
    form = answerForm(d, body, failure, yes);
    view.replaceChildren(
      h('div.columns', exactRequest(d, body), context(d)),
      card('Your answer', left, failure, form));
  }
  function drawFailure(error) {
    view.replaceChildren(card('It cannot be shown', empty(raw(sentence(error.message)))));
    // Its gateway may answer again.
    if (session.may('approver') && session.state.problems) drawing = null;
  }
  return {
    nodes: [h('div.heading', title('Request ', state), h('a', { href: '#approvals' }, 'All approvals')), view],
    async load() {
      drawing ??= draw().catch(drawFailure);
      await drawing;
      if (!form) return;
      const { approvals, more, partial } = await call('approvals');
      const a = approvals.find((one) => one.id === id);
      if (!a && (more || partial)) return;
      form.disabled = !a || a.state === 'rejected';
      update(state, stateBadge(a ?? { state: 'closed' }));
      update(left, a ? raw(sentence(remark(a))) : 'It has been answered, has expired, or its task has ended.');
    },
  };
}
