// The list of audit records, on a page of its own and in a task's timeline.

import { call, refresh } from './api.js';
import {
  badge, bytes, choice, clock, date, day, empty, facts, field, h, inform, joinWithDots, notes, number, raw, title,
  update, verdicts,
} from './dom.js';

const join = (...parts) => parts.filter(Boolean).join(' ');

// A record's badge has its verdict, or with none its kind.
const verdictOf = (r) => verdicts.find(([key]) => key === (r.held ? 'ask' : r.verdict));

function what(r) {
  const port = r.port && ![80, 443].includes(r.port) ? `:${r.port}` : '';
  const target = (r.host || r.address || '') + port + (r.path ?? '');
  if (r.held) return join(r.method, target);
  if (r.kind === 'http') return join(r.method, target, r.operation);
  const hasOperations = r.kind === 'tcp' && ['postgres', 'ssh'].includes(r.protocol);
  if (hasOperations) return join(`${r.protocol}://${target}`, r.operation);
  const action = r.operation ?? (r.protocol !== r.kind && r.protocol);
  return join(verdictOf(r) && r.kind, action, r.method, target, r.credential);
}

function outcome(r) {
  if (r.phase === 'attempt') return 'under way';
  const who = r.approver || r.by;
  const detail = r.reason || (r.received ? bytes(r.received) : r.kind !== 'approval' && r.message);
  const learnt = r.would_refuse && `learning, would refuse: ${r.would_refuse}`;
  const count = r.count && `${number(r.count)}×`;
  return joinWithDots(r.recovered && 'recovered', learnt, r.status, detail, who && `by ${who}`, count);
}

function row(r, withTask) {
  const [tone, word] = verdictOf(r) ?? ['plain', r.kind];
  return h('li', { 'data-key': r.n }, h('button.record', { 'data-n': r.n },
    h('time.muted', { datetime: r.time }, day(r.time) && h('span.day', day(r.time)), clock(r.time)),
    badge(tone, raw(word.toLowerCase())),
    h('code', raw(what(r))),
    h('span.muted.outcome', raw(outcome(r))),
    withTask && h('span.muted.task', raw(r.task))));
}

function show(r) {
  const { n, v, held, time, ...rest } = r;
  const asText = ([name, value]) => [name, typeof value === 'object' ? JSON.stringify(value) : String(value)];
  inform('Record', facts([['time', date(time)], ...Object.entries(rest).map(asText)]));
}

// stream is a live list of one page of records, so it never grows.
export function stream({ task = '', verdict = '' }) {
  const kind = choice('kind', [['', 'All but allowed look-ups']]);
  const form = h('form.filters', { role: 'search', submit: (event) => event.preventDefault(), input: () => turn([]) },
    field('Search', h('input', { type: 'search', name: 'text', placeholder: 'host, path, task, reason or label' })),
    field('Verdict', choice('verdict', [['', 'Any'], ...verdicts])),
    field('Kind', kind));
  form.elements.verdict.value = verdict;
  const list = h('div', { id: 'records', click: ({ target }) => {
    const record = shown.find((r) => r.n === Number(target.closest('[data-n]')?.dataset.n));
    if (record) show(record);
  } });
  const togglePause = () => {
    isPaused = !isPaused;
    refresh();
  };
  const pause = h('button', { id: 'pause', click: togglePause }, 'Pause');
  const newer = h('button', { disabled: true, click: () => turn(pages.slice(0, -1)) }, 'Newer');
  const older = h('button', { disabled: true, click: () => turn([...pages, shown.at(-1).n]) }, 'Older');
  const status = h('span.muted');
  const footnotes = h('div');
  let shown = [];
  let pages = []; // for each page that was turned, the number of its last record
  let isPaused = false;
  // asked counts changes of the filter or the page, and answered is its value for the rows that are shown.
  let asked = 0;
  let answered = -1;
  function turn(to) {
    pages = to;
    asked++;
    refresh();
  }
  return {
    nodes: [form, h('div.pager', status, pause, newer, older), list, footnotes],
    async load() {
      // Rows must not move from under the keyboard.
      const isInUse = list.querySelector(':focus-visible') || document.querySelector('dialog');
      const isStill = isPaused || pages.length > 0 || isInUse;
      update(pause, isPaused ? 'Go live' : 'Pause');
      update(status, h('i', { class: isStill ? 'plain' : 'allow' }), isStill ? 'Paused' : 'Live');
      if (isStill && answered === asked) return;
      const mine = asked;
      const filter = Object.fromEntries(new FormData(form));
      const p = await call('records', { ...filter, task, before: pages.at(-1) ?? 0 });
      if (mine !== asked) return;
      if (kind.length === 1) kind.append(...p.kinds.map((name) => h('option', name)));
      shown = p.records;
      answered = mine;
      newer.disabled = !pages.length;
      older.disabled = !p.more;
      const rows = shown.map((r) => row(r, !task));
      update(list, rows.length ? h(task ? 'ol.records' : 'ol.records.wide', rows) : empty('No record matches.'));
      const dropped = `Only the latest ${number(p.kept)} records are searched here. exeat audit reads them all.`;
      update(footnotes, notes(p.notes), p.dropped > 0 && h('p.note', dropped));
    },
  };
}

export function recordsPage(verdict) {
  const { nodes, load } = stream({ verdict });
  return { nodes: [h('div.heading', title('Records')), h('section.card', nodes)], load };
}
