import { call, refresh, session } from './api.js';
import { badge, bytes, card, confirm, date, empty, facts, field, h, link, number, raw, since, span, title, toast, until, update } from './dom.js';
import { stream } from './records.js';

const pairs = (map) => Object.entries(map ?? {}).map(([name, value]) => `${name}=${value}`).join(' ');
const counts = (t = { allow: 0, deny: 0 }) => `${number(t.allow)} allowed · ${number(t.deny)} refused`;
const spell = (kind, n) => ({ upload: bytes, download: bytes, spend: (m) => (m / 1e6).toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: 6 }) }[kind] ?? number)(n);

function budget(label, text, used, limit) {
  return h('div.budget', h('div.line', raw(label), h('span.muted', text)),
    limit > 0 && h('progress', { value: used, max: limit, 'aria-label': label, class: used >= limit ? 'deny' : used >= 0.8 * limit ? 'ask' : null }));
}

function budgets(t, onlyLimited) {
  const start = new Date(t.started);
  return [(t.usage ?? []).filter((u) => u.limit || !onlyLimited).map((u) =>
    budget([u.service, u.rule || u.kind].filter(Boolean).join(': '), spell(u.kind, u.used) + (u.limit ? ` of ${spell(u.kind, u.limit)}` : ''), u.used, u.limit)),
  t.expires && budget('time', `${until(t.expires)} left`, Date.now() - start, new Date(t.expires) - start)].flat().filter(Boolean);
}

const about = (t) => [t.agent, t.user && `for ${t.user}`, pairs(t.labels)].filter(Boolean).join(' · ');

export function taskCards({ running, more }, most = Infinity) {
  if (!running.length) return empty('No task is running.');
  const left = more + Math.max(0, running.length - most);
  return [h('ul.tasks', running.slice(0, most).map(({ running: t, past }) => {
    const limited = budgets(t, true);
    return h('li', h('div.line', h('strong', link('tasks', t.id, raw(t.id))), t.approvals ? badge('ask', `${t.approvals} held`) : h('span.muted', since(t.started))),
      h('p.note', raw(about(t))), h('p.note', counts(past?.tally)), limited.length ? limited.slice(0, 4) : h('p.note', 'No limits are set.'));
  })), left > 0 && h('p.note', `And ${number(left)} more. `, h('a', { href: '#tasks' }, 'Search the tasks'), ' to find one.')];
}

const ended = (p) => h('li', h('div.line', link('tasks', p.id, raw(p.id)), h('span.muted', `${since(p.last)} ago`)),
  h('p.note', raw([about(p), counts(p.tally), `ran ${span(new Date(p.last) - new Date(p.started))}`, p.ending].filter(Boolean).join(' · '))));

export function tasksPage() {
  const [running, past, text] = [h('div'), h('div', { id: 'ended' }), h('input', { type: 'search', placeholder: 'id, agent, user or label', input: refresh })];
  return {
    nodes: [h('div.heading', title('Tasks'), field('Search', text)), h('div.stack', card('Running', running), card('Ended', past))],
    async load() {
      const asked = text.value, list = await call('tasks', { text: asked });
      if (asked !== text.value) return;
      update(running, taskCards(list));
      update(past, list.ended.length ? h('ul.list', list.ended.map(ended)) : empty('The recent log has no ended task.'));
    },
  };
}

export function taskPage(id) {
  const [standing, identity, usage, policy] = [h('span'), h('div'), h('div'), h('div', { id: 'policy' })];
  const timeline = stream({ task: id });
  const end = h('button.danger', { id: 'end', hidden: true, click: () => confirm({
    heading: 'End this task?', verb: 'End task', text: [raw(id), ' and the tasks below it lose the network, and their leases are revoked.'],
  }, async () => {
    await call('end', { id });
    toast('The task has ended.');
    refresh();
  }) }, 'End task');
  let digest;
  return {
    nodes: [h('div.heading', title(raw(id), ' ', standing), end),
      h('div.stack', h('div.columns', card('Task', identity), card('Budgets', usage)),
        h('details.card', h('summary', 'Effective policy'), policy), card('Timeline', timeline.nodes))],
    async load() {
      const [{ running, past }] = await Promise.all([call('task', { id }), timeline.load()]);
      const t = running ?? past;
      end.hidden = !running || !session.may('admin');
      update(standing, badge(running ? 'allow' : 'plain', running ? 'running' : 'ended'));
      update(identity, facts([['Agent', t.agent], ['User', t.user], ['Parent', t.parent && link('tasks', t.parent, raw(t.parent))], ['Trace', t.trace],
        ['Parameters', pairs(t.params)], ['Labels', pairs(t.labels)], ['Policy', t.policy], ['Started', date(t.started)], ['Ending', t.ending], ['Verdicts', counts(past?.tally)],
        ['Holds', running && `connections ${t.connections}, leases ${t.leases}, approvals ${t.approvals}`], ['Answered by', t.marks?.join(', ')]]));
      const used = running ? budgets(running, false) : [];
      update(usage, used.length ? used : empty(running ? 'It has used nothing yet.' : 'Budgets are kept only while a task runs.'));
      if (!running && !digest) update(policy, empty('The log keeps only the digest of an ended task’s policy.'));
      if (running && running.digest !== digest) {
        const p = await call('policy', { id });
        digest = p.digest;
        update(policy, h('p.note', raw(digest)), h('pre', { tabindex: 0, role: 'region', 'aria-label': 'Policy' }, raw(p.policy, { lines: true })));
      }
    },
  };
}
