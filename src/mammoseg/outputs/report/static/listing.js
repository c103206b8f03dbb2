import { defineGradeColumn, findGrading } from "#report/grades.js";

// The rows of the cohort's table: one for each study, then one for each file that was not analysed.
const LISTING = pageData("listing");
const STUDIES = LISTING.rows.map(([key, name, date, woman, images, flags, note, , part, values, gap, views], index) =>
  ({ index, status: "ok", key, name, date, woman, images, flags, note, part, values, gap, views }));
const OTHERS = LISTING.others.map(([path, status, note, patient, date, studyKey, isUnattributed]) =>
  ({ path, status, note, name: patient || fileName(path), date, studyKey, isUnattributed, flags: 0, gap: 0 }));
const LISTED = STUDIES.filter((row) => !(row.flags & FLAGS.ASIDE));

const studyRow = (key) => STUDIES.find((row) => row.key === key);
const noteOf = (row) => LISTING.texts[row.note];
const visitsOf = (row) => STUDIES.filter((other) => other.woman === row.woman).sort((a, b) => a.date.localeCompare(b.date));

// A filter sorts studies into classes, of which any number can be chosen.
function taskFilter(shown, valueOf, title = shown.title, name = shown.column, blank = "not measured") {
  return (isCategory(shown) || shown.digits === 0) && {
    name,
    title,
    classes: [...(isCategory(shown) ? shown.categories : ["none", "some"]), blank],
    classOf: (row) => (valueOf(row) == null ? blank : isCategory(shown) ? valueOf(row) : valueOf(row) ? "some" : "none"),
  };
}

const taskFilters = () => STUDY_COLUMNS.map((shown, at) => taskFilter(shown, (row) => row.values[at]));

const getReview = (row) => LISTING.read[row.key];
const GRADED_TASKS = TASKS.filter((task) => task.grades.length);
const hasGrades = (task) => Object.values(LISTING.read).some((review) => findGrading(review, task.name));
const defineReaderGrade = (task, owner) =>
  defineGradeColumn(task, task === GRADED_TASKS[0] ? "reader_grade" : `${task.name}_reader_grade`, `${owner} ${task.label} grade`, getReview);

// Returns `define`'s column or filter for each measurement that `isIncluded`, on the values from readers' masks.
function defineReviewed(define, isIncluded) {
  return TASKS.filter((task) => task.outlined).flatMap((task) => task.study).filter((shown) => !shown.signed)
    .map((shown) => [shown, `reviewed_${shown.column}`]).filter(([shown, column]) => isIncluded(column, shown))
    .map(([shown, column]) => define(shown, (row) => getReview(row)?.cells[column], `${shown.title}, reviewed`, column, "not reviewed"));
}
const isFilled = (column) => Object.values(LISTING.read).some(({ cells }) => cells[column] != null);

// The view that a task's first value is from, such as "L MLO".
function findSourceView(row, column) {
  const task = TASKS.find((each) => each.study[0]?.column === column.replace(/^reviewed_/, ""));
  const views = column.startsWith("reviewed_") ? getReview(row)?.source_views : JSON.parse(LISTING.texts[row.views] || "{}");
  return task && views?.[task.name];
}

function taskColumn(shown, valueOf, title = shown.title, name = shown.column) {
  return {
    name,
    title,
    style: !isCategory(shown) && "number",
    largestFirst: true,
    key: (row) => (isCategory(shown) && valueOf(row) ? shown.categories.indexOf(valueOf(row)) : valueOf(row)),
    cell: (row) => (shown.signed && row.flags & FLAGS.WITHIN_NOISE
      ? html("span", { class: "muted" }, shownCell(shown, valueOf(row)), " within noise")
      : [Boolean(valueOf(row)) && html("span", { class: "muted source-view" }, findSourceView(row, name)), shownCell(shown, valueOf(row))]),
  };
}

const taskColumns = () => STUDY_COLUMNS.map((shown, at) => taskColumn(shown, (row) => row.values?.[at]));

const FIRST_COLUMNS = [
  {
    name: "patient",
    title: "Patient or file",
    key: (row) => row.name,
    cell: (row) => [
      row.key || row.studyKey ? html("a", { href: `#${row.key ?? row.studyKey}` }, row.name) : row.name,
      row.path && html("div", { class: "muted path" }, row.path),
    ],
  },
  { name: "date", title: "Date", style: "tight", key: (row) => row.date || null },
  { name: "images", title: "Images", style: "number", largestFirst: true, key: (row) => row.images },
];

const NOTES_COLUMN = {
  name: "notes",
  title: "Notes",
  style: "notes",
  key: (row) => (row.note || row.gap ? `${row.flags & FLAGS.WARNED ? 0 : 1}${LISTING.texts[row.gap]}${noteOf(row)}` : null),
  cell: (row) => [
    row.status !== "ok" && badge(row.status),
    row.isUnattributed && badge("unattributed"),
    Boolean(row.flags & FLAGS.UNILATERAL) && badge("unilateral"),
    Boolean(row.flags & FLAGS.INCOMPLETE) && [badge("incomplete"), html("span", { class: "muted" }, LISTING.texts[row.gap], " ")],
    html("span", { class: row.flags & FLAGS.WARNED ? "warning" : "muted" }, noteOf(row)),
  ],
};
