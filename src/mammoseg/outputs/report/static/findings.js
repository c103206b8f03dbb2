// A study's findings, each with a close-up that leads to it.
const UNITS = { mm2: "\u00a0mm²", mm: "\u00a0mm", pixels: "\u00a0px", "%": "%", count: "", score: "" };
const measured = ([name, value, unit]) => `${name} ${fixed(value, ["pixels", "count"].includes(unit) ? 0 : 1)}${UNITS[unit]}`;
const findings = { list: [], chosen: null, closeUps: new Map() };

const EDIT_NOTES = {
  drawn: () => "Drawn by the reader",
  reshaped: () => "Reshaped by the reader",
  merged: (finding) => `Joined to number ${finding.merged_into}`,
  excluded: (finding) => finding.accepted == null && "New detection, not in the reader's mask",
};

function findingsOf(study) {
  return hung(study).flatMap((image) => image.findings.map((finding) => {
    const { id: lesion, task, label, box, measurements, category, partner, edit, accepted } = finding;
    return {
      image,
      task,
      box,
      lesion,
      accepted,
      edit,
      id: [study.images.indexOf(image), task, lesion].join(" "),
      isPart: finding.is_segment,
      title: label,
      lines: nodes([
        EDIT_NOTES[edit]?.(finding),
        measurements.map(measured),
        category?.join(": "),
        partner && `Paired with ${study.images[partner.image].label}: ${partner.label}`,
        source.describeDecisions?.({ image, task, lesion }),
      ]),
    };
  }));
}

// A close-up is first drawn when it comes into sight, which is after the views.
const sightings = new IntersectionObserver((entries) => entries.forEach((entry) => entry.isIntersecting && reveal(entry.target.pane)));
addEventListener("beforeprint", () => findings.closeUps.forEach(reveal));

function reveal(pane) {
  sightings.unobserve(pane.node);
  pane.isOutOfSight = false;
  pane.draw();
}

function closeUp({ id, image, box }) {
  if (!findings.closeUps.has(id)) findings.closeUps.set(id, Object.assign(new Pane(image), { isOutOfSight: true }));
  const pane = findings.closeUps.get(id);
  if (pane.isOutOfSight) sightings.observe(pane.node);
  pane.showOutlines(image);
  pane.show(box);
  return pane.node;
}

function findingCard(finding) {
  const verdict = finding.accepted == null ? null : finding.accepted ? "accepted" : "rejected";
  return html("li", { class: `finding ${verdict ?? ""}`, "aria-current": finding.id === findings.chosen && "true" },
    html("button", { class: "jump", click: () => chooseFinding(finding) },
      finding.image.pictures && closeUp(finding),
      html("span", {}, html("strong", {}, `${finding.image.label}: ${finding.title}`), finding.lines.map((line) => html("span", {}, line)), badge(verdict))),
    source.findingTools?.(finding));
}

function clearFindings() {
  sightings.disconnect();
  for (const pane of findings.closeUps.values()) pane.close();
  Object.assign(findings, { list: [], chosen: null, closeUps: new Map() });
}

function chooseFinding(finding) {
  findings.chosen = finding.id;
  const view = stage.views.find((each) => each.isOwn && each.image.label === finding.image.label);
  enlarge(view);
  view.pane?.show(finding.box);
  showMarks();
  // On a narrow screen the cards are below the images, and only one of the two can be in view.
  const isStacked = byId("sidebar").offsetTop > byId("stage").offsetTop;
  if (isStacked) byId("stage").scrollIntoView({ block: "end" });
  else byId("sidebar").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

const chosenFinding = () => findings.list.find((finding) => finding.id === findings.chosen);

function stepFinding(step) {
  const { list } = findings, at = list.indexOf(chosenFinding());
  if (list.length) chooseFinding(list.at(at < 0 ? Math.min(step, 0) : (at + step) % list.length));
}

// The outlines, the findings' names, and a box around the chosen part.
function showMarks() {
  const chosen = chosenFinding();
  byId("sidebar").querySelectorAll(".finding").forEach((card, at) => {
    if (findings.list[at] === chosen) card.setAttribute("aria-current", "true");
    else card.removeAttribute("aria-current");
  });
  for (const { image, pane, isOwn } of stage.views.filter((view) => view.pane)) {
    pane.tags = image.findings.filter(({ is_segment, edit }) => !is_segment && edit !== "merged").map(({ box, label, task }) => ({ box, task, text: label }));
    pane.showOutlines(image);
    if (isOwn && chosen?.image === image && chosen.isPart) {
      const [x, y, width, height] = chosen.box, margin = image.pictures.box[3] / 200;
      pane.layer.append(svg("rect", { class: `chosen ${chosen.task}`, x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin }));
    }
  }
}
