import { createHtml as html, createSvg as svg, extendElement as build, flattenChildren as nodes, setChildren as fill } from "#report/dom.js";

const byId = (id) => document.getElementById(id);
const pageData = (name) => JSON.parse(byId(`${name}-data`).textContent);
const { tasks: TASKS, flags: FLAGS } = pageData("names");

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fixed = (value, digits = 1) => (value == null ? "" : value.toFixed(digits));
const signed = (value) => (value == null ? "" : (value > 0 ? "+" : value < 0 ? "−" : "") + fixed(Math.abs(value)));
const counted = (count) => count.toLocaleString("en");
const plural = (count, one, many = one + "s") => `${counted(count)} ${count === 1 ? one : many}`;
const fileName = (path) => path.split(/[\\/]/).pop();
const badge = (word) => word && html("span", { class: `grade ${word}` }, word);
const taskNamed = (name) => TASKS.find((task) => task.name === name);

// A task says which of its table columns are shown, and how.
const STUDY_COLUMNS = TASKS.flatMap((task) => task.study), IMAGE_COLUMNS = TASKS.flatMap((task) => task.image);
const isCategory = (shown) => shown.categories.length > 0;
const shownCell = (shown, value) => (isCategory(shown) ? badge(value) : shown.signed ? signed(value) : fixed(value, shown.digits));

// Remembers what `load` gave for the keys that were asked for last. A failure is forgotten, so that it is tried again.
function remembering(size, load) {
  const kept = new Map();
  function get(key) {
    const promise = kept.get(key) ?? load(key);
    kept.delete(key);
    kept.set(key, promise);
    promise.catch(() => kept.delete(key));
    if (kept.size > size) kept.delete(kept.keys().next().value);
    return promise;
  }
  return Object.assign(get, { kept });
}

function showTrouble(...message) {
  fill(byId("trouble"), message);
  byId("trouble").hidden = !message.length;
}
