// The list of tasks, and the page of one task.

import { call, refresh, session } from './api.js';
import {
  badge, bytes, card, confirm, date, empty, facts, field, h, joinWithDots, link, number, raw, since, span, title,
  toast, until, update,
} from './dom.js';
import { grantCards } from './grants.js';
import { stream } from './records.js';

const pairs = (map) => Object.entries(map ?? {}).map(([name, value]) => `${name}=${value}`).join(' ');
const counts = (t = { allow: 0, deny: 0 }) => `${number(t.allow)} allowed · ${number(t.deny)} refused`;
const money = (millionths) =>
  (millionths / 1e6).toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: 6 });
const formats = { upload: bytes, download: bytes, spend: money };

function toneOf(used, limit) {
  if (used >= limit) return 'deny';
  return used >= 0.8 * limit ? 'ask' : null;
}

function budget(label, text, used, limit) {
  return h('div.budget', h('div.line', raw(label), h('span.muted', text)),
    limit > 0 && h('progress', { value: used, max: limit, 'aria-label': label, class: toneOf(used, limit) }));
}

function usageBudget(u) {
  const format = formats[u.kind] ?? number;
  const label = [u.service, u.rule || u.kind].filter(Boolean).join(': ');
  return budget(label, u.limit ? `${format(u.used)} of ${format(u.limit)}` : format(u.used), u.used, u.limit);
}

function budgets(t, onlyLimited) {
  const all = (t.usage ?? []).filter((u) => u.limit || !onlyLimited).map(usageBudget);
  const start = new Date(t.started);
  if (t.expires) {
    all.push(budget('time', `${until(t.expires)} left`, Date.now() - start, new Date(t.expires) - start));
  }
  return all;
}

const shorten = (text) => (text?.length > 80 ? `${text.slice(0, 80)}…` : text);
const about = (t) =>
  joinWithDots(shorten(t.command), t.directory, t.agent, t.user && `for ${t.user}`, pairs(t.labels));
const learning = (past, running) => (past?.learning || running?.learning) && [' ', badge('ask', 'learning')];

function taskCard({ running: t, past }) {
  const limited = budgets(t, true);
  return h('li', { 'data-key': t.id },
    h('div.line',
      h('strong', link('tasks', t.id, raw(t.id)), learning(past, t)),
      t.approvals ? badge('ask', `${t.approvals} held`) : h('span.muted', since(t.started))),
    h('p.note', raw(about(t))),
    h('p.note', joinWithDots(counts(past?.tally), t.refusals && `${t.refusals} could be granted`)),
    limited.length ? limited.slice(0, 4) : h('p.note', 'No limits are set.'));
}

const unreachableCard = (p) => h('li', { 'data-key': p.id },
  h('div.line', h('strong', link('tasks', p.id, raw(p.id))), badge('ask', 'no answer')),
  h('p.note', 'It has no end on record, and a gateway does not answer.'));

export function taskCards({ running, unheard, more }, most = Infinity) {
  const cards = [...running.map(taskCard), ...unheard.map(unreachableCard)];
  if (!cards.length) return empty('No task is running.');
  const left = more + Math.max(0, cards.length - most);
  return [
    h('ul.tasks', cards.slice(0, most)),
    left > 0 && h('p.note', `And ${number(left)} more. `,
      h('a', { href: '#tasks' }, 'Search the tasks'), ' to find one.'),
  ];
}

function ended(p) {
  const duration = span(new Date(p.last) - new Date(p.started));
  return h('li', { 'data-key': p.id },
    h('div.line', h('span', link('tasks', p.id, raw(p.id)), learning(p)), h('span.muted', `${since(p.last)} ago`)),
    h('p.note', raw(joinWithDots(about(p), counts(p.tally), `ran ${duration}`, p.ending))));
}

function statusOf({ running, unheard }) {
  if (running) return badge('allow', 'running');
  return unheard ? badge('ask', 'no answer') : badge('plain', 'ended');
}

function factsOf({ running, past }) {
  const t = running ?? past;
  return [
    facts([
      ['Command', t.command],
      ['Directory', t.directory],
      ['Agent', t.agent],
      ['User', t.user],
      ['Parent', t.parent && link('tasks', t.parent, raw(t.parent))],
      ['Trace', t.trace],
      ['Parameters', pairs(t.params)],
      ['Labels', pairs(t.labels)],
      ['Policy', t.policy],
      ['Started', date(t.started)],
      ['Ending', t.ending],
      ['Verdicts', counts(past?.tally)],
      ['Open connections', running && number(t.connections)],
      ['Leased credentials', running && number(t.leases)],
      ['Held requests', running && number(t.approvals)],
      ['Services it has read from', t.marks?.join(', ')],
    ]),
    past?.reused && h('p.note',
      'An earlier task had this id. Its records are under ', h('a', { href: '#records' }, 'Records'), '.'),
  ];
}

export function tasksPage() {
  const running = h('div');
  const past = h('div', { id: 'ended' });
  const text = h('input', { type: 'search', placeholder: 'id, command, agent, user or label', input: refresh });
  return {
    nodes: [
      h('div.heading', title('Tasks'), field('Search', text)),
      h('div.stack', card('Running', running), card('Ended', past)),
    ],
    async load() {
      const asked = text.value;
      const list = await call('tasks', { text: asked });
      if (asked !== text.value) return;
      update(running, taskCards(list));
      const items = list.ended.map(ended);
      update(past, items.length ? h('ul.list', items) : empty('The recent log has no ended task.'));
    },
  };
}

export function taskPage(id) {
  const stateBadge = h('span');
  const identity = h('div');
  const usage = h('div');
  const policy = h('div', { id: 'policy' });
  const timeline = stream({ task: id });
  const grants = grantCards(id);
  const end = h('button.danger', { id: 'end', hidden: true, click: () => confirm({
    heading: 'End this task?',
    verb: 'End task',
    text: [raw(id), ' and the tasks below it lose the network, and their leases are revoked.'],
  }, async () => {
    await call('end', { id });
    toast('The task has ended.');
    refresh();
  }) }, 'End task');
  const missing = h('section.card', { hidden: true });
  const cards = h('div.stack', { hidden: true },
    h('div.columns', card('Task', identity), card('Budgets', usage)),
    grants.nodes,
    h('details.card', h('summary', 'Effective policy'), policy),
    card('Timeline', timeline.nodes));
  let digest;
  return {
    nodes: [h('div.heading', title(raw(id), ' ', stateBadge), end), missing, cards],
    async load() {
      const [view] = await Promise.all([call('task', { id }), timeline.load()]);
      const { running, past, unheard } = view;
      const isKnown = Boolean(running ?? past);
      missing.hidden = isKnown;
      cards.hidden = !isKnown;
      end.hidden = !running || !session.may('admin');
      update(stateBadge, isKnown && [statusOf(view), learning(past, running)]);
      if (!isKnown) {
        update(missing, empty('No gateway that answers has a task with this id, nor has the recent log. ',
          h('a', { href: '#tasks' }, 'All tasks')));
        return;
      }
      update(identity, factsOf(view));
      await grants.load(running);
      const used = running ? budgets(running, false) : [];
      const placeholder = (text) => empty(unheard ? 'Its gateway may be the one that does not answer.' : text);
      const whyUnused = running ? 'It has used nothing yet.' : 'Budgets are kept only while a task runs.';
      update(usage, used.length ? used : placeholder(whyUnused));
      if (!running && !digest) update(policy, placeholder('The log keeps only the digest of an ended task’s policy.'));
      if (running && running.digest !== digest) {
        const p = await call('policy', { id });
        digest = p.digest;
        const text = h('pre', { tabindex: 0, role: 'region', 'aria-label': 'Policy' }, raw(p.policy, { lines: true }));
        update(policy, h('p.note', raw(digest)), text);
      }
    },
  };
}
