import { assignReaderColors, createReaderMasksCard, describeDecisions } from "#review/consensus.js";
import { createPrimaryGradeCards, createSecondaryGradeCard } from "#review/grade_cards.js";

// What a reader does: grade, judge findings, brush and undo.
const GRADED_TASK = taskNamed(SESSION.task), SCALE = SESSION.scales[SESSION.task];
const gradeOf = (row) => findGrading(getReview(row), GRADED_TASK.name);
const canEdit = () => Boolean(current.study && !current.study.hidden);

function grade(task, level) {
  if (!current.study) return showTrouble("That grade was not taken, since the study had not opened yet.");
  save({ kind: "grade", task: task.name, level });
}

const pendingActions = () => queue.pending.filter(({ key }) => key === current.study.key).map(({ action }) => action);
const canReveal = () => Boolean(current.study?.hidden) && current.study.ungraded_keys.every((key) =>
  queue.pending.some((queued) => queued.key === key && queued.action.task === GRADED_TASK.name));
const revealFindings = () => canReveal() && save({ kind: "reveal" });

// A finding whose verdict is still on its way is not asked about again.
const isUnjudged = ({ accepted, image, task, lesion }) => accepted == null && lesion &&
  !pendingActions().some((action) => action.image === image.name && action.task === task && action.lesion === lesion);

// The first press only shows a finding, so that none is judged unseen.
function judge(accepted, finding = chosenFinding()) {
  if (finding?.lesion) save({ kind: "decide", image: finding.image.name, task: finding.task, lesion: finding.lesion, accepted });
  const { list } = findings, next = [...list.slice(list.indexOf(finding) + 1), ...list].find(isUnjudged);
  if (next) return chooseFinding(next);
  findings.chosen = null;
  enlarge(null);
  showMarks();
}

// This also records that a view without marks has none, which `adapt` learns from.
const acceptRest = () => save({ kind: "accept_remaining" });

const brushTask = html("select", { id: "brush-task", "aria-label": "What the brush outlines", change: (event) => event.target.blur() },
  TASKS.filter((task) => task.outlined).map((task) => html("option", { value: task.name, selected: true }, task.label)));
const brushSize = html("input", { type: "range", min: 2, max: 80, value: 12, style: "width:70px", "aria-label": "The brush's size", title: "The brush's size ([ and ])" });

// The brush's size is on the screen, so it gets finer as she zooms in. The stroke stays as drawn until it is saved.
function brushing(erase) {
  const tool = (pane, start) => {
    if (!pane.isOwn || !canEdit()) return null;
    const matrix = pane.toScreen, radius = brushSize.value / 2 / Math.hypot(matrix.a, matrix.b), task = brushTask.value, points = [];
    const line = svg("polyline", { class: "stroke", stroke: erase ? "#f55" : taskNamed(task).colour, "stroke-width": 2 * radius });
    const move = (event) => {
      const { x, y } = pane.pointOf(event);
      points.push([x - 0.5, y - 0.5].map((value) => Number(value.toFixed(1))));
      line.setAttribute("points", [points[0], ...points].join(" "));
      if (!line.isConnected) pane.layer.append(line);
    };
    hideOutlines([...hiddenOutlines].filter((name) => name !== task));
    move(start);
    return { move, cancel: () => line.remove(), end: () => pane.node.isConnected && save({ kind: "stroke", image: pane.image.name, task, points, radius, erase }) };
  };
  return Object.assign(tool, { paints: true });
}
const BRUSH = brushing(false), ERASER = brushing(true), tip = svg("circle", { class: "tip" });

function chooseBrush(tool) {
  chooseTool(tool);
  if (chosenFinding()) brushTask.value = chosenFinding().task;
  tip.remove();
}

function resizeBrush(factor) {
  brushSize.value = Math[factor > 1 ? "ceil" : "floor"](brushSize.value * factor);
  tip.setAttribute("r", brushSize.value / 2);
}

build(byId("stage"), {
  pointermove(event) {
    const pane = event.target.closest(".pane")?.pane;
    if (!viewing.tool?.paints || !pane?.isOwn) return tip.remove();
    const { left, top } = pane.node.getBoundingClientRect();
    pane.overlay.append(build(tip, { cx: event.clientX - left, cy: event.clientY - top, r: brushSize.value / 2 }));
  },
  pointerleave: () => tip.remove(),
});

function nextUngraded() {
  const listed = cohort.rows.filter((row) => row.images && row !== current.row), at = cohort.rows.indexOf(current.row);
  return [...cohort.rows.slice(at + 1), ...listed].find((row) => row.images && gradeOf(row) == null);
}

const cannotEdit = () => !canEdit();
// While the findings are hidden, a command that needs them only shows them.
const needingFindings = (run) => ({ isOff: () => !(canEdit() || canReveal()), run: () => (canEdit() ? run() : revealFindings()) });
const GRADE_KEYS = SCALE.levels.map((_, level) => String(SCALE.first_number + level));
COMMANDS.unshift(
  ...GRADE_KEYS.map((key, level) => ({ keys: [key], shownKeys: GRADE_KEYS, help: !level && `Grade ${GRADED_TASK.label}: ${SCALE.levels.map(({ label }) => label).join(", ")}`, run: () => grade(GRADED_TASK, level) })),
  { keys: ["x"], help: "Cannot assess", run: () => grade(GRADED_TASK, "cannot_assess") },
  { keys: ["s"], help: SESSION.blind && "Show the findings, which makes your blind grades final", run: revealFindings },
  { keys: ["a"], button: "Accept", isTool: true, style: "narrow-only", help: "Accept the finding, and show the next", ...needingFindings(() => judge(true)) },
  { keys: ["r"], button: "Reject", isTool: true, style: "narrow-only", help: "Reject the finding, and show the next", ...needingFindings(() => judge(false)) },
  { keys: ["y"], help: "Accept all undecided findings, and confirm the views that have none", ...needingFindings(acceptRest) },
  { keys: ["b"], button: "Brush", isTool: true, help: "Brush", isOn: () => viewing.tool === BRUSH, isOff: cannotEdit, run: () => chooseBrush(BRUSH) },
  { keys: ["e"], button: "Erase", isTool: true, help: "Eraser", isOn: () => viewing.tool === ERASER, isOff: cannotEdit, run: () => chooseBrush(ERASER) },
  { keys: ["t"], help: "Change what the brush outlines", run: () => (brushTask.selectedIndex = (brushTask.selectedIndex + 1) % brushTask.length) },
  { keys: ["["], shownKeys: ["[", "]"], help: "A smaller or a larger brush", repeats: true, run: () => resizeBrush(0.8) },
  { keys: ["]"], repeats: true, run: () => resizeBrush(1.25) },
  { keys: ["z", "Ctrl+z"], button: "Undo", isTool: true, help: "Undo your last action on this study", isOff: () => !current.study || !(current.study.undo || pendingActions().length), run: () => save({ kind: "undo" }) },
  { keys: ["u"], help: "Next study that you have not graded", isOff: () => !nextUngraded(), run: () => go(`#${nextUngraded().key}`) },
);

const getGradingContext = (task) => ({ task, scale: SESSION.scales[task.name], onGrade: (level) => grade(task, level) });

function gradeCard(study, warnings) {
  const gradable = LISTED.filter((row) => row.images), progress = `You have graded ${counted(gradable.filter(gradeOf).length)} of ${counted(gradable.length)}.`;
  const [controls, criteria] = current.row.images ? createPrimaryGradeCards(study, getGradingContext(GRADED_TASK), { progress, onReveal: revealFindings }) : [];
  return [controls, warnings, createGradingsCard(TASKS, study.other_gradings ?? []), createReaderMasksCard(study, (reader) => save({ kind: "adopt", reader })), criteria];
}

const otherGradeCards = (study) => current.row.images > 0 &&
  GRADED_TASKS.filter((task) => task !== GRADED_TASK).map((task) => createSecondaryGradeCard(study, getGradingContext(task)));

addEventListener("cohortshown", () => {
  const row = nextUngraded();
  byId("continue").hidden = !row;
  if (row) fill(build(byId("continue"), { href: `#${row.key}` }), LISTED.some((each) => gradeOf(each) != null) ? "Continue reading" : "Start reading");
  prepare(row);
});

byId("cohort").querySelector("h1").textContent = (SESSION.consensus ? "Consensus round" : SESSION.sampled ? "Sample" : "Cohort") + (SESSION.blind ? ", read blind" : "");
byId("status").parentNode.hidden = SESSION.blind;
const OWN_GRADES = GRADED_TASKS.filter((task) => task === GRADED_TASK || hasGrades(task)).map((task) => defineReaderGrade(task, "Your"));
const isReviewedShown = (column, shown) => isCategory(shown) || isFilled(column);
start({
  theme: "dark",
  columns: nodes([!SESSION.blind && [taskColumns(), defineReviewed(taskColumn, isReviewedShown)], OWN_GRADES, !SESSION.blind && NOTES_COLUMN]),
  filters: nodes([OWN_GRADES, !SESSION.blind && [taskFilters(), defineReviewed(taskFilter, isReviewedShown)]]),
  words: async () => (await ask("words")).text(),
  // A prefetched study is used once, so that a study which is opened again shows what other tabs have saved since.
  async study(row) {
    await queue.waitForStudies(visitsOf(row).map(({ key }) => key));
    return loadStudy(row.key).finally(() => loadStudy.kept.delete(row.key));
  },
  prepare,
  loadPixels,
  loadFullPixels,
  showSaveErrors,
  tools: [brushTask, brushSize],
  gradeCard,
  otherGradeCards,
  describeDecisions,
  getReaderColor: (reader) => assignReaderColors(current.study).get(reader) ?? "#fff",
  listTools: () => html("button", { click: acceptRest }, findings.list.length ? "Accept the rest" : "Confirm", html("kbd", {}, "Y")),
  findingTools: (finding) => finding.lesion && html("span", { class: "verdicts" }, [[true, "✓", "Accept", "A"], [false, "✗", "Reject", "R"]].map(([accepted, sign, word, key]) =>
    html("button", { "aria-label": word, title: `${word} (${key})`, "aria-pressed": String(finding.accepted === accepted), click: () => judge(accepted, finding) }, sign))),
});
