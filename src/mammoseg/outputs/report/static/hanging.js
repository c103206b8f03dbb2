// The stage: a study's views in their usual order, with another visit's if one is chosen.
const stage = { views: [], active: null, enlarged: false };

// Two images of one view, or with one file name, are told apart by a number and by as much of the path as it takes.
function nameImages(study) {
  const tail = (image, depth) => image.path.split(/[\\/]/).slice(-depth).join("/");
  for (const image of study.images) {
    let depth = 1;
    const isShared = (other) => other.path !== image.path && tail(other, depth) === tail(image, depth);
    while (depth < 40 && study.images.some(isShared)) depth++;
    image.file = tail(image, depth);
    const kind = image.special ? " special view" : image.kind === "synthesized" ? " synthesized" : "";
    image.slot = `${image.side} ${image.view}${kind}`.trim();
  }
  for (const image of study.images) {
    const alike = study.images.filter((other) => other.slot === image.slot);
    image.isOneOfSeveral = Boolean(image.slot) && alike.length > 1;
    image.label = image.isOneOfSeveral ? `${image.slot} (${alike.indexOf(image) + 1})` : image.slot || image.file;
  }
  return study;
}

// CC first, then MLO, then the rest; of each, the right breast and then the left.
const hangingRank = (image) =>
  4 * (image.special ? 3 : ["CC", "MLO", image.view].indexOf(image.view)) + 2 * (image.kind === "synthesized") + (image.side !== "R");
const hung = (study) => study.images.filter((image) => image.status === "ok" || image.lost).sort((a, b) => hangingRank(a) - hangingRank(b));

function makeView(image, all, { visit, isOwn }) {
  const view = { image, isOwn };
  const caption = html("figcaption", {}, image.label, visit && html("small", {}, visit), image.isOneOfSeveral && html("small", {}, image.file));
  if (image.pictures) {
    const boxes = all.filter((other) => other.pictures && !other.spacing === !image.spacing).map((other) => frameOf(other).box);
    view.pane = new Pane(image, [2, 3].map((axis) => 1.02 * Math.max(...boxes.map((box) => box[axis]))));
    view.pane.isOwn = isOwn;
    view.pane.listen();
  }
  const why = image.status === "ok" ? "There is no preview of this image." : "This view was not analysed.";
  view.node = html("figure", {
    class: `view ${(view.pane?.frame.chestOnRight ?? image.side === "R") ? "right" : "left"}`,
    tabindex: 0,
    "aria-label": [image.label, visit].filter(Boolean).join(", "),
    focus: () => activate(view),
    dblclick: () => viewing.tool?.paints || enlarge(stage.enlarged ? null : view),
  }, view.pane?.node ?? html("div", { class: "absent" }, html("strong", {}, why), html("p", {}, image.notes.join("; "))), caption);
  return view;
}

// `visits` are one or two of {study, visit, isOwn}, the earlier first.
function hang(visits) {
  for (const view of stage.views) view.pane?.close();
  const all = visits.flatMap(({ study }) => hung(study));
  const rows = visits.map((visit) => hung(visit.study).map((image) => makeView(image, all, visit)));
  for (const view of rows[1] ?? []) {
    const twin = rows[0].find((other) => !other.twin && other.image.slot === view.image.slot);
    if (!twin) continue;
    [view.twin, twin.twin] = [twin, view];
    if (view.pane && twin.pane && !view.image.spacing === !twin.image.spacing) [view.pane.twin, twin.pane.twin] = [twin.pane, view.pane];
  }
  Object.assign(stage, { rows, views: rows.flat(), enlarged: false });
  fill(byId("stage"), stage.views.map((view) => view.node));
  activate(stage.views.find((view) => view.isOwn));
}

function activate(view) {
  stage.active = view;
  arrange();
}

function enlarge(view) {
  stage.enlarged = Boolean(view);
  if (!view) for (const each of stage.views) each.pane?.look(1, null);
  activate(view ?? stage.active);
}

// Two visits of several views each get a row, with like views above each other.
function arrange() {
  const { views, rows, active, enlarged } = stage;
  const shown = enlarged ? views.filter((view) => view === active || view === active.twin) : views;
  const isStacked = rows.length > 1 && shown.length > 4;
  const slots = isStacked ? views.filter((view) => view.isOwn || !view.twin).sort((a, b) => hangingRank(a.image) - hangingRank(b.image)) : shown;
  const most = byId("stage").clientWidth < byId("stage").clientHeight ? 2 : 4;
  byId("stage").style.setProperty("--columns", isStacked ? slots.length : clamp(shown.length, 1, most));
  for (const view of views) {
    view.node.hidden = !shown.includes(view);
    view.node.classList.toggle("active", view === active && shown.length > 1);
    const column = Math.max(slots.indexOf(view), slots.indexOf(view.twin)) + 1;
    view.node.style.gridArea = isStacked ? `${rows.findIndex((row) => row.includes(view)) + 1} / ${column}` : "";
    if (view.pane) view.pane.alone = enlarged || shown.length === 1;
    view.pane?.redraw();
  }
  dispatchEvent(new Event("viewchange"));
}

function stepView(step) {
  const own = stage.views.filter((view) => view.isOwn), at = own.findIndex((view) => view === stage.active || view.twin === stage.active);
  activate(own.at((at + step) % own.length));
}
