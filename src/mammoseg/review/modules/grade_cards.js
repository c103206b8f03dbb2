/** The cards in which a reader grades a study, with the scale's criteria and the state of blinding. */

import { createHtml } from "#report/dom.js";
import { CANNOT_ASSESS, findGrading } from "#report/grades.js";

/** @import { Grading, Review, Task } from "#report/grades.js" */

/**
 * `ReaderScale` in read_schema.py.
 * @typedef {object} Scale
 * @property {string} name
 * @property {number} first_number
 * @property {{label: string, criteria: string, category: string}[]} levels
 */

/**
 * @typedef {object} Study
 * @property {string} key
 * @property {Review} read
 * @property {boolean} [hidden] Whether the findings are hidden.
 * @property {string[]} [ungraded_keys] The patient's studies to grade before the findings can be shown.
 * @property {string | null} undo What an undo would take back.
 */

/**
 * @typedef {object} GradingContext
 * @property {Task} task
 * @property {Scale} scale
 * @property {(level: number | "cannot_assess") => void} onGrade
 */

/**
 * Whether each task's criteria are expanded, once the reader has changed it.
 * @type {Map<string, boolean>}
 */
const criteriaExpanded = new Map();

/**
 * Return the card of the session's task, which stays in view, followed by its criteria.
 * @param {Study} study
 * @param {GradingContext} context
 * @param {object} session
 * @param {string} session.progress
 * @param {() => void} session.onReveal
 */
export function createPrimaryGradeCards(study, context, { progress, onReveal }) {
  return [
    createHtml(
      "div",
      { class: "card", id: "grading" },
      createGradeControls(study, context),
      study.hidden && createRevealControl(study, onReveal),
      createHtml("p", { class: "muted" }, progress, study.undo && ` Undo takes back ${study.undo}.`),
    ),
    createHtml("div", { class: "card" }, createCriteria(context, true)),
  ];
}

/**
 * Return the card of another task that has a grade.
 * @param {Study} study
 * @param {GradingContext} context
 */
export function createSecondaryGradeCard(study, context) {
  const attributes = { class: "card", id: `grading-${context.task.name}` };
  return createHtml("div", attributes, createGradeControls(study, context), createCriteria(context, false));
}

/**
 * @param {Study} study
 * @param {GradingContext} context
 */
function createGradeControls(study, { task, scale, onGrade }) {
  const grading = findGrading(study.read, task.name);
  const isOnThisScale = grading?.scale === scale.name || (grading?.scale === "" && scale.name === "default");
  /**
   * @param {number | "cannot_assess"} level
   * @param {boolean} isChosen
   * @param {string} title
   * @param {any[]} content
   */
  const createButton = (level, isChosen, title, ...content) =>
    createHtml("button", { "aria-pressed": String(isChosen), title, click: () => onGrade(level) }, content);

  const buttons = scale.levels.map(({ label, criteria }, level) => {
    const number = createHtml("strong", {}, scale.first_number + level);
    return createButton(level, isOnThisScale && grading?.label === label, criteria, number, " ", label);
  });
  const cannotAssess = createButton(
    "cannot_assess",
    grading?.category === "",
    "The images do not allow a grade",
    CANNOT_ASSESS,
  );
  return [
    createHtml("div", { class: "grade-heading" }, createHtml("h3", {}, `Your grade: ${task.label}`), cannotAssess),
    createHtml("div", { class: "grades" }, buttons),
    grading?.category && !isOnThisScale && createWarning(`You graded ${grading.label} on another scale.`),
    grading && describeBlindGrade(grading, Boolean(study.hidden)),
  ];
}

/**
 * @param {Grading} grading
 * @param {boolean} isHidden
 */
function describeBlindGrade({ blind, blind_category: blindCategory }, isHidden) {
  if (blind)
    return createHtml("p", { class: "muted" }, isHidden ? "Given blind. You can still correct it." : "Given blind.");
  return (
    blindCategory &&
    createWarning(
      `Changed after the findings were shown. Your blind grade, ${blindCategory}, is what validation counts.`,
    )
  );
}

/**
 * @param {Study} study
 * @param {() => void} onReveal
 */
function createRevealControl({ key, ungraded_keys: ungradedKeys = [] }, onReveal) {
  if (ungradedKeys.includes(key)) return createHtml("p", {}, "The findings stay hidden until you have graded.");
  if (ungradedKeys.length) {
    const link = createHtml("a", { href: `#${ungradedKeys[0]}` }, "this patient's other visit");
    return createHtml("p", {}, "The findings stay hidden until you have graded ", link, ".");
  }
  const button = createHtml(
    "button",
    { class: "primary", click: onReveal },
    "Show the findings",
    createHtml("kbd", {}, "S"),
  );
  return createHtml("p", {}, button, " This makes your blind grades final.");
}

/**
 * @param {GradingContext} context
 * @param {boolean} isExpandedByDefault
 */
function createCriteria({ task, scale }, isExpandedByDefault) {
  const items = scale.levels.map(({ label, criteria }, level) =>
    createHtml("li", {}, createHtml("strong", {}, `${scale.first_number + level} ${label}: `), criteria),
  );
  const summary = createHtml("summary", {}, `Criteria (scale: ${scale.name})`);
  const details = createHtml("details", { class: "criteria" }, summary, createHtml("ul", {}, items));
  details.open = criteriaExpanded.get(task.name) ?? isExpandedByDefault;
  details.addEventListener("toggle", () => criteriaExpanded.set(task.name, details.open));
  return details;
}

/** @param {string} text */
function createWarning(text) {
  return createHtml("p", { class: "warning" }, text);
}
