// The refusals of a running task that a grant would lift, and the grants that it has.

import { call, refresh, session } from './api.js';
import {
  badge, card, confirm, empty, h, joinWithDots, notes, number, raw, sentence, since, toast, update,
} from './dom.js';

const scopes = { request: 'Only this', host: 'Every read of the host', preset: 'The preset' };

const choiceRow = (c, i) => h('div.rule',
  h('div',
    h('code', raw(c.rule)),
    h('p.note', scopes[c.scope], c.credential && [' · ', badge('ask', ['carries ', raw(c.credential)])])),
  session.may('admin') && h(i ? 'button.quiet' : 'button.primary.solid',
    { 'data-rule': c.rule, 'data-credential': c.credential }, 'Allow'));

const refusalItem = (r) => h('li', { 'data-key': r.id },
  h('div.line',
    h('code', raw(r.request)),
    session.may('admin') && h('button.quiet', { 'data-decline': r.id }, 'Decline')),
  h('p.note', joinWithDots(`first refused ${since(r.first)} ago`, r.count > 1 && `${number(r.count)} times`,
    r.similar && `${number(r.similar)} similar`)),
  r.choices.map(choiceRow));

const grantItem = (g) => h('li', { 'data-key': g.rule },
  h('div.line', h('code', raw(g.rule)), g.suspended ? badge('ask', 'suspended') : g.saved && badge('allow', 'saved')),
  h('p.note', raw(joinWithDots(`by ${g.by}`, `${since(g.time)} ago`, g.suspended))));

// The list may have moved just before the click, so allow shows the rule that it took, and asks.
function allow(task, { rule, credential }) {
  confirm({
    heading: 'Allow this until the task ends?',
    verb: 'Allow',
    tone: 'primary',
    text: [h('code', raw(rule)), credential && [' These requests will carry the credential ', raw(credential), '.']],
  }, async () => {
    const granted = await call('grant', { task, rule });
    toast([`Allowed: ${granted.rule}.`, ...(granted.notices ?? []).map(sentence)].join(' '));
    refresh();
  });
}

function decline(task, refusal) {
  call('decline', { task, refusal })
    .then(() => toast('Declined.'), (error) => toast(sentence(error.message)))
    .finally(refresh);
}

// grantCards returns the two cards of a task's page. Their load takes the task's details, if it is running.
export function grantCards(task) {
  const click = ({ target, detail }) => {
    if (detail > 1) return;
    if (target.dataset.rule) allow(task, { ...target.dataset });
    if (target.dataset.decline) decline(task, target.dataset.decline);
  };
  const refusals = h('div', { id: 'refusals', click });
  const grants = h('div', { id: 'grants' });
  const nodes = h('div.columns', { hidden: true }, card('Refused', refusals), card('Grants', grants));
  return {
    nodes,
    async load(running) {
      // The task may end between the two calls.
      const queue = running && await call('refusals', { id: task }).catch(() => null);
      nodes.hidden = !queue;
      if (!queue) return;
      const items = queue.refusals.map(refusalItem);
      update(refusals,
        items.length ? h('ul.list', items) : empty('It has no refusal that a grant would lift.'),
        notes([
          queue.dropped && `${number(queue.dropped)} more found no room here, and are in the timeline.`,
          items.length && !session.may('admin') && 'Only an admin can allow or decline.',
        ].filter(Boolean)));
      const given = (running.grants ?? []).map(grantItem);
      update(grants, given.length ? h('ul.list', given) : empty('No rule has been added to it.'));
    },
  };
}
