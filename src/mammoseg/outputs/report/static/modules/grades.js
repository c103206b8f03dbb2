/** Readers' grades as the pages display them, for any task that has a grade scale. */

import { createHtml } from "#report/dom.js";

/**
 * @typedef {object} Task
 * @property {string} name
 * @property {string} label
 * @property {string} title
 * @property {string[]} grades The labels of the task's own scale in ascending order; empty if it has none.
 */

/**
 * One reader's grade: `serialize_grading` in payload.py.
 * @typedef {object} Grading
 * @property {string} task
 * @property {string} reader
 * @property {string} category The grade on the task's own scale; "" for "cannot assess".
 * @property {string} label The grade on the reader's scale.
 * @property {number | null} number
 * @property {number | null} level
 * @property {string} scale
 * @property {boolean} blind
 * @property {string | null} blind_category
 */

/** @typedef {{gradings: Grading[]} | null | undefined} Review */
/** @typedef {{key?: string}} Row */

export const CANNOT_ASSESS = "cannot assess";
const NOT_GRADED = "not graded";

/**
 * Return the grade that counts for a task, if there is one.
 * @param {Review} review
 * @param {string} taskName
 */
export function findGrading(review, taskName) {
  return review?.gradings.find((grading) => grading.task === taskName);
}

/** @param {Grading} grading */
export function createGradeBadge({ category, label }) {
  return createHtml("span", { class: `grade ${category || "indeterminate"}` }, category ? label : CANNOT_ASSESS);
}

/**
 * Return the table column and the filter for the readers' grades of one task.
 * @param {Task} task
 * @param {string} name The column's and the filter's name in the URL.
 * @param {string} title
 * @param {(row: Row) => Review} getReview
 */
export function defineGradeColumn(task, name, title, getReview) {
  const classes = [...task.grades, CANNOT_ASSESS, NOT_GRADED];
  /** @param {Row} row */
  const getGrading = (row) => findGrading(getReview(row), task.name);
  /** @param {Row} row */
  const getClass = (row) => {
    const grading = getGrading(row);
    return grading ? grading.category || CANNOT_ASSESS : NOT_GRADED;
  };
  return {
    name,
    title,
    classes,
    classOf: getClass,
    largestFirst: true,
    /** @param {Row} row */
    key: (row) => (getGrading(row) ? task.grades.indexOf(getClass(row)) : null),
    /** @param {Row} row */
    cell(row) {
      const grading = getGrading(row);
      return grading && createGradeBadge(grading);
    },
  };
}

/**
 * Return a card that lists readers' grades by task, or null if there are none.
 * @param {Task[]} tasks
 * @param {Grading[]} gradings
 */
export function createGradingsCard(tasks, gradings) {
  const sections = tasks.flatMap((task) => {
    const lines = gradings.filter((grading) => grading.task === task.name).map(createGradingLine);
    return lines.length ? [createHtml("h3", {}, `Readers' grades: ${task.label}`), lines] : [];
  });
  return sections.length ? createHtml("div", { class: "card", id: "gradings" }, sections) : null;
}

/** @param {Grading} grading */
function createGradingLine(grading) {
  const remarks = [
    grading.blind && "given blind",
    !grading.blind && grading.blind_category && `blind grade: ${grading.blind_category}`,
    grading.scale && grading.scale !== "default" && `scale: ${grading.scale}`,
  ].filter(Boolean);
  return createHtml(
    "p",
    {},
    `${grading.reader}: ${grading.number ?? ""} `,
    createGradeBadge(grading),
    createHtml("span", { class: "muted" }, ` ${remarks.join(", ")}`),
  );
}
