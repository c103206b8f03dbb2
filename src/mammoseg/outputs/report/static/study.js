// The page of one study. `current.study` is null while it loads, so that no key can act on the one before.
const current = { row: null, study: null, comparing: false };
const PAUSE_BEFORE_PREPARING = 250; // milliseconds, in which this study is drawn before the next is fetched
const hiddenOutlines = new Set();

// Each command has its keys, and most have a button. `review` adds its own.
const COMMANDS = [
  { keys: ["n", "PageDown"], help: "Next study", run: () => stepStudy(1) },
  { keys: ["p", "PageUp"], help: "Previous study", run: () => stepStudy(-1) },
  { keys: ["j"], help: "Next finding", run: () => stepFinding(1) },
  { keys: ["k"], help: "Previous finding", run: () => stepFinding(-1) },
  { keys: ["f"], button: "Enlarge", help: "Enlarge the view, or show all (also a double click)", isOn: () => stage.enlarged, run: () => enlarge(stage.enlarged ? null : stage.active) },
  { keys: ["v"], button: "Next view", help: "Next view", run: () => stepView(1) },
  { keys: ["c"], button: "Both visits", help: "Show the other visit too", isOn: () => current.comparing, isOff: () => !otherVisit(), run: toggleComparing },
  { keys: ["w"], button: "Window", help: "Drag to set window and level (also the right button)", isOn: () => viewing.tool === windowTool, run: () => chooseTool(windowTool) },
  { keys: ["Shift+ArrowUp"], shownKeys: ["Shift ↑", "Shift ↓"], help: "Level: brighter or darker", repeats: true, run: () => setWindow({ level: viewing.window.level - 0.04 / viewing.window.contrast }) },
  { keys: ["Shift+ArrowDown"], repeats: true, run: () => setWindow({ level: viewing.window.level + 0.04 / viewing.window.contrast }) },
  { keys: ["Shift+ArrowLeft"], shownKeys: ["Shift ←", "Shift →"], help: "Window: narrower or wider", repeats: true, run: () => setWindow({ contrast: viewing.window.contrast * 1.1 }) },
  { keys: ["Shift+ArrowRight"], repeats: true, run: () => setWindow({ contrast: viewing.window.contrast / 1.1 }) },
  { keys: ["m"], button: "Ruler", help: "Drag to measure a distance; click to clear", isOn: () => viewing.tool === startRuler, run: () => chooseTool(startRuler) },
  { keys: ["i"], button: "Invert", help: "Invert the greys", isOn: () => viewing.window.inverted, run: () => setWindow({ inverted: !viewing.window.inverted }) },
  { keys: ["o"], help: "Hide or show the outlines", run: () => hideOutlines(hiddenOutlines.size ? [] : TASKS.map((task) => task.name)) },
  { keys: ["+", "="], help: "Zoom in (also the wheel, or a pinch)", repeats: true, run: () => stage.active?.pane?.zoomBy(1.4) },
  { keys: ["-"], help: "Zoom out", repeats: true, run: () => stage.active?.pane?.zoomBy(1 / 1.4) },
  ...Object.entries({ ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }).map(([key, [right, down]]) =>
    ({ keys: [key], repeats: true, run: () => stage.active?.pane?.pan(80 * right, 80 * down) })),
  { keys: ["Escape"], button: "Reset", help: "Reset the zoom, the window and the tool", run: resetViewing },
  { keys: ["?"], button: "Keys", help: "This list", run: showHelp },
];

function runCommand(command) {
  if (!command.isOff?.()) command.run();
  showTools();
}

function onKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.shiftKey && event.key.startsWith("Arrow") ? `Shift+${event.key}` : event.key;
  const command = COMMANDS.find((each) => each.keys.includes(event.ctrlKey || event.metaKey ? `Ctrl+${key}` : key));
  if (!command || event.altKey || byId("study").hidden || byId("help").open || event.target.matches("select")) return;
  event.preventDefault();
  if (!event.repeat || command.repeats) runCommand(command);
}

const keyName = (key) => ({ Escape: "Esc" })[key] ?? (key.length === 1 ? key.toUpperCase() : key);

function showHelp() {
  fill(byId("help"), html("h2", {}, "Keys"),
    html("dl", {}, COMMANDS.filter((command) => command.help).map(({ keys, shownKeys, help }) =>
      [html("dt", {}, (shownKeys ?? keys).map((key) => html("kbd", {}, keyName(key)))), html("dd", {}, help)])),
    html("p", {}, "Drag or use the arrows to pan. While a tool is on, pan with Shift or two fingers."),
    html("button", { click: () => byId("help").close() }, "Close"));
  byId("help").showModal();
}

function chooseTool(tool) {
  viewing.tool = viewing.tool === tool ? null : tool;
}

function resetViewing() {
  viewing.tool = findings.chosen = null;
  for (const pane of viewing.panes) pane.rulerLines = [];
  setWindow(PLAIN_WINDOW);
  enlarge(null);
  showMarks();
}

function hideOutlines(names) {
  hiddenOutlines.clear();
  for (const name of names) hiddenOutlines.add(name);
  byId("hidden-outlines").textContent = names.map((task) => `.pane svg .${task} { display: none; }`).join("");
}

function makeTools() {
  const outlined = TASKS.filter((task) => task.outlined);
  const change = () => hideOutlines(outlined.map((task) => task.name).filter((name) => !byId(`show-${name}`).checked));
  for (const command of COMMANDS.filter((each) => each.button)) {
    command.node = html("button", { title: command.help, class: command.style, click: () => runCommand(command) }, command.button, html("kbd", {}, keyName(command.keys[0])));
  }
  const buttons = (isTool) => COMMANDS.filter((each) => each.node && Boolean(each.isTool) === isTool).map((each) => each.node);
  fill(byId("tools"), html("span", { class: "group" }, buttons(false)), html("span", { class: "group" }, buttons(true), source.tools),
    html("span", { class: "key end" },
      html("span", { id: "dotted", class: "muted", title: "Where a reader has corrected it" }, "Dotted: automatic"),
      outlined.map(({ name, label, colour }) => html("label", {},
        html("input", { type: "checkbox", id: `show-${name}`, change }), html("span", { class: "swatch", style: `background:${colour}` }), label))));
}

function showTools() {
  for (const { node, isOn, isOff } of COMMANDS.filter((command) => command.node)) {
    node.ariaPressed = isOn ? isOn() : null;
    node.disabled = Boolean(isOff?.());
  }
  for (const { name } of TASKS.filter((task) => task.outlined)) byId(`show-${name}`).checked = !hiddenOutlines.has(name);
  byId("dotted").style.visibility = current.study?.images.some((image) => image.corrections) ? "" : "hidden";
  byId("stage").dataset.tool = viewing.tool?.paints || viewing.tool === startRuler ? "brush" : viewing.tool ? "window" : "";
}

// The order is the table's, as it is filtered and sorted.
function neighbour(step) {
  const listed = cohort.rows.filter((row) => row.key), at = listed.indexOf(current.row);
  return { row: listed[at < 0 && step > 0 ? 0 : at + step], at, count: listed.length };
}

function stepStudy(step) {
  const { row } = neighbour(step);
  if (row) go(`#${row.key}`);
}

// The visit that the change is measured from, or else the one before, or else the one after.
function otherVisit() {
  if (!current.study) return null;
  const visits = visitsOf(current.row), at = visits.indexOf(current.row), compared = Object.values(current.study.changes ?? {})[0]?.previous_key;
  return visits.find((row) => row.key === compared) ?? visits[at - 1] ?? visits[at + 1];
}

function toggleComparing() {
  current.comparing = !current.comparing;
  hangVisits().catch((error) => showTrouble(error.message));
}

async function hangVisits() {
  const { row } = current, other = current.comparing && otherVisit(), theirs = other && nameImages(await source.study(other));
  if (row !== current.row || !current.study) return;
  const visits = [{ study: current.study, visit: other && `${row.date}, this study`, isOwn: true }];
  if (other) visits[other.date < row.date ? "unshift" : "push"]({ study: theirs, visit: other.date || "other visit", isOwn: false });
  findings.chosen = null;
  hang(visits);
  showMarks();
}

function showHeading() {
  const { row, study } = current, { at, count } = neighbour(0), visits = visitsOf(row), back = new URLSearchParams(cohort.query);
  if (at >= 0) back.set("page", Math.floor(cohort.rows.indexOf(row) / PAGE) + 1);
  const step = (to, label, key) => html("a", { class: "button", href: to && `#${to.key}` }, label, html("kbd", {}, key));
  fill(byId("running-head"), html("p", {}, [`Patient ${row.name}`, row.date, study?.accession && `Accession ${study.accession}`].filter(Boolean).join(" · ")));
  fill(byId("heading"),
    html("a", { href: `#?${back}` }, "← Cohort"),
    html("h1", { tabindex: -1 }, row.name),
    visits.length > 1
      ? html("select", { "aria-label": "Visit", change: (event) => go(`#${event.target.value}`) },
        visits.map((visit, number) => html("option", { value: visit.key, selected: visit === row }, `${visit.date || "No date"} (visit ${number + 1} of ${visits.length})`)))
      : html("span", {}, row.date),
    Boolean(row.flags & FLAGS.INCOMPLETE) && badge("incomplete"),
    html("span", { class: "muted ids" }, [study?.accession && `Accession ${study.accession}`, study?.study && `Study ${study.study}`].filter(Boolean).join(" · ")),
    html("span", { class: "group end" }, html("span", { class: "muted" }, at >= 0 && `${counted(at + 1)} of ${counted(count)}`),
      step(neighbour(-1).row, "Previous", "P"), step(neighbour(1).row, "Next", "N")));
}

async function showStudy(row) {
  Object.assign(current, { row, study: null });
  clearFindings();
  hang([]);
  fill(byId("sidebar"));
  byId("sidebar").scrollTo(0, 0);
  scrollTo(0, 0);
  showHeading();
  const study = nameImages(await source.study(row));
  if (row !== current.row) return;
  current.study = study;
  showHeading();
  showSidebar(study);
  byId("sidebar").scrollTo(0, 0);
  await hangVisits();
  byId("heading").querySelector("h1").focus();
  setTimeout(() => row === current.row && source.prepare(neighbour(1).row), PAUSE_BEFORE_PREPARING);
}

// Show what has changed in the open study, and keep the zoom.
function updateStudy(study) {
  if (study.key !== current.study?.key) return;
  const before = current.study.images, wasHidden = current.study.hidden;
  current.study = nameImages(study);
  if (String(before.map((image) => image.path)) !== String(study.images.map((image) => image.path))) return showStudy(current.row);
  for (const view of stage.views.filter((each) => each.isOwn)) view.image = study.images[before.indexOf(view.image)];
  showSidebar(study);
  showMarks();
  showTools();
  if (current.comparing && wasHidden !== study.hidden) hangVisits().catch((error) => showTrouble(error.message));
}
