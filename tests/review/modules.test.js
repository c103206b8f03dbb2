import assert from "node:assert/strict";
import { test } from "node:test";
import { formatLength } from "#report/annotations.js";
import { findReturnIndex } from "#report/table_position.js";
import { buildWindowFilter } from "#report/window_level.js";
import { ActionQueue } from "#review/action_queue.js";

const clip = (grey) => Math.min(Math.max(grey, 0), 1);

// As the Filter Effects specification defines them.
const FILTER_FUNCTIONS = {
  brightness: (grey, amount) => grey * amount,
  contrast: (grey, amount) => 0.5 + (grey - 0.5) * amount,
  invert: (grey) => 1 - grey,
};

function applyFilter(filter, grey) {
  const steps = [...filter.matchAll(/(\w+)\((.*?)\)/g)];
  return steps.reduce((value, [, name, amount]) => clip(FILTER_FUNCTIONS[name](value, Number(amount))), grey);
}

test("the filter is a linear window for every level and width", () => {
  for (const level of [-0.5, -0.36, -0.1, 0, 0.2, 0.5]) {
    for (const contrast of [0.25, 0.7, 1, 2, 30]) {
      for (const grey of [0, 0.1, 0.45, 0.7, 1]) {
        const expected = clip(0.5 + contrast * (grey - 0.5 - level));
        for (const inverted of [false, true]) {
          const actual = applyFilter(buildWindowFilter({ level, contrast, inverted }), grey);
          assert.ok(Math.abs(actual - (inverted ? 1 - expected : expected)) < 1e-9, `${[level, contrast, grey]}`);
        }
      }
    }
  }
});

test("the ruler uses each axis's spacing, and pixels without one", () => {
  const line = { start: { x: 10, y: 10 }, end: { x: 40, y: 30 } };
  assert.equal(formatLength(line, [0.1, 0.2]), "5.0 mm");
  assert.equal(formatLength(line, null), "36 px");
});

test("the table returns to the visited row, or else to its nearest successor", () => {
  assert.equal(findReturnIndex("b", [..."abcd"], [..."abcd"]), 1);
  assert.equal(findReturnIndex("b", [..."abcd"], [..."ad"]), 1);
  assert.equal(findReturnIndex("d", [..."abcd"], [..."ab"]), 1);
  assert.equal(findReturnIndex("x", [..."abcd"], [..."abcd"]), -1);
});

/** Return a queue whose server fails with each of `failures` in turn; null stands for a success. */
function createQueue(failures) {
  const requests = [];
  const refusals = [];
  const queue = new ActionQueue({
    async send(queued) {
      requests.push({ ...queued });
      const failure = failures.shift();
      if (failure) throw Object.assign(new Error("failed"), failure);
      return { study: {}, applied_revision: `after ${queued.action.kind}` };
    },
    onSaved() {},
    onRefused: async (key, _, droppedCount) => refusals.push([key, droppedCount]),
    onStateChange() {},
  });
  return { queue, requests, refusals };
}

test("an action whose response was lost keeps its id, and the next action builds on it", async () => {
  const { queue, requests } = createQueue([{}, {}]);
  await queue.add("study", "on screen", { kind: "grade" });
  assert.equal(queue.pending.length, 1);
  await queue.add("study", "on screen", { kind: "undo" });
  assert.equal(new Set(requests.slice(0, 3).map(({ id }) => id)).size, 1);
  assert.equal(requests[3].revision, "after grade");
  assert.deepEqual([queue.pending, queue.error], [[], null]);
});

test("a refusal drops the study's later actions, and no other study's", async () => {
  const { queue, requests, refusals } = createQueue([{ status: 409 }]);
  const actions = ["first", "first", "second"].map((key) => queue.add(key, "on screen", { kind: "grade" }));
  await Promise.all(actions);
  assert.deepEqual(refusals, [["first", 2]]);
  assert.deepEqual(
    requests.map(({ key }) => key),
    ["first", "second"],
  );
});
