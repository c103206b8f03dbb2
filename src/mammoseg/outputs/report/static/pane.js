import { createLabel, createRulerLine, startRuler } from "#report/annotations.js";

// One image on screen: its pixels on a canvas, and its outlines over them.
const MOST_ZOOM = 60;

// What all panes share. A tool, such as the brush, takes over a drag with one finger or the left button.
const viewing = { window: PLAIN_WINDOW, tool: null, panes: new Set() };

function setWindow(change) {
  const { level, contrast, inverted } = { ...viewing.window, ...change };
  // A 16-bit image has values above the default window, while an 8-bit picture would turn black.
  viewing.window = { level: clamp(level, -0.5, source.loadFullPixels ? 1.5 : 0.5), contrast: clamp(contrast, 0.25, 30), inverted };
  byId("window-values").textContent = describeWindow(viewing.window);
  for (const pane of viewing.panes) pane.redraw();
}

// Dragging up brightens, and dragging to the left narrows the window.
function windowTool(pane, start) {
  const { level, contrast } = viewing.window;
  return {
    move: (event) => setWindow({
      level: level + (event.clientY - start.clientY) / 500,
      contrast: contrast * 2 ** ((start.clientX - event.clientX) / 150),
    }),
  };
}

function boxAround(points) {
  const xs = points.map((point) => point.x), ys = points.map((point) => point.y), left = Math.min(...xs), top = Math.min(...ys);
  return [left, top, Math.max(...xs) - left, Math.max(...ys) - top];
}

const movedBox = (matrix, [x, y, width, height]) =>
  boxAround([{ x, y }, { x: x + width, y: y + height }].map((corner) => matrix.transformPoint(corner)));

// From the source's pixels to the upright breast, in millimetres where the spacing is known.
// A right breast hangs with its chest wall on the right, and a left one with it on the left.
function frameOf({ side, spacing, pictures }) {
  const chestOnRight = side ? side === "R" : pictures.chest_on_right;
  const matrix = new DOMMatrix().scale(chestOnRight === pictures.chest_on_right ? 1 : -1, 1).rotate(-90 * pictures.turns).scale(...(spacing ?? [1, 1]));
  return { chestOnRight, matrix, box: movedBox(matrix, pictures.box) };
}

const pathOf = (rings) => rings.map((ring) => `M${ring.join(" ")}Z`).join("");

class Pane {
  // `extent` is the width and height that the study's views share, so that all have one scale.
  constructor(image, extent) {
    Object.assign(this, { image, frame: frameOf(image), zoom: 1, centre: null, levels: {}, size: [0, 0], twin: null, tags: [], rulerLines: [] });
    this.extent = extent ?? this.frame.box.slice(2);
    this.canvas = html("canvas");
    this.layer = svg("g");
    this.labels = svg("g");
    this.overlay = svg("svg", {}, this.layer, this.labels);
    this.notice = html("div", { class: "notice" });
    this.node = Object.assign(html("div", { class: "pane" }, this.canvas, this.overlay, this.notice), { pane: this });
    this.observer = new ResizeObserver(() => String(this.size) === String([this.node.clientWidth, this.node.clientHeight]) || this.draw());
    this.observer.observe(this.node);
    viewing.panes.add(this);
    source.loadPixels(this);
  }

  close() {
    this.observer.disconnect();
    viewing.panes.delete(this);
  }

  // The levels are `picture`, `overview` and `full`, of which the best that is needed is drawn.
  receive(level, pixels) {
    this.levels[level] = pixels;
    this.redraw();
  }

  get scale() {
    return this.zoom * Math.min(this.size[0] / this.extent[0], this.size[1] / this.extent[1]);
  }

  // At home, the chest wall meets its neighbour's.
  get middle() {
    const [left, top, width, height] = this.frame.box, half = this.size[0] / this.scale / 2;
    const beside = this.frame.chestOnRight ? left + width - half : left + half;
    return this.centre ?? { x: this.alone ? left + width / 2 : beside, y: top + height / 2 };
  }

  get toScreen() {
    const { x, y } = this.middle;
    return new DOMMatrix().translate(this.size[0] / 2, this.size[1] / 2).scale(this.scale).translate(-x, -y).multiply(this.frame.matrix);
  }

  // The place of a pointer, in the source's pixels.
  pointOf(event) {
    const { left, top } = this.node.getBoundingClientRect();
    return this.toScreen.inverse().transformPoint({ x: event.clientX - left, y: event.clientY - top });
  }

  redraw() {
    this.waiting ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    if (this.isOutOfSight) return void (this.waiting = 0);
    const width = this.node.clientWidth, height = this.node.clientHeight;
    if (width && height) {
      this.size = [width, height];
      if (this.sought) this.place(this.sought);
    }
    // Only now, since placing asks for another drawing.
    cancelAnimationFrame(this.waiting);
    this.waiting = 0;
    if (!width || !height) return;
    const matrix = this.toScreen, { picture, overview, full } = this.levels;
    const isCoarse = overview?.step > 1 && overview.step * Math.hypot(matrix.a, matrix.b) * devicePixelRatio > 1.05;
    if (isCoarse && !full && this.isInteractive) source.loadFullPixels(this);
    const pixels = (isCoarse && full) || overview || picture;
    const context = Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(matrix));
    context.imageSmoothingQuality = "medium";
    pixels?.draw(context, movedBox(matrix.inverse(), [0, 0, width, height]), viewing.window);
    this.node.dataset.shows = Object.keys(this.levels).find((level) => this.levels[level] === pixels) ?? "";
    this.node.classList.toggle("inverted", viewing.window.inverted);
    this.overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.layer.setAttribute("transform", matrix.translate(0.5, 0.5));
    this.node.classList.toggle("zoomed", this.zoom > 1);
    fill(this.labels,
      this.tags.map(({ box, text, task }) => createLabel(text, movedBox(matrix, box), this.size, { class: task, fill: taskNamed(task).colour })),
      this.rulerLines.map((line) => createRulerLine(line, this.image.spacing, matrix, this.size)),
      this.isInteractive && this.image.spacing && this.ruler());
  }

  ruler() {
    const length = [50, 20, 10, 5, 2, 1].find((mm) => mm * this.scale < 110) ?? 1, pixels = length * this.scale;
    const x = this.frame.chestOnRight ? 12 : this.size[0] - 12 - pixels, y = this.size[1] - 12;
    return svg("g", { class: "ruler" }, svg("path", { d: `M${x} ${y - 4}v4h${pixels}v-4` }), svg("text", { x: x + pixels / 2, y: y - 6 }, `${length} mm`));
  }

  // Where a reader has corrected a mask, hers is the solid line and the model's is dotted.
  showOutlines(image) {
    this.image = image;
    fill(this.layer, TASKS.map(({ name, colour }) => {
      const hers = image.corrections?.[name], automatic = image.outlines?.[name];
      return [
        automatic && svg("path", { class: `outline ${name} ${hers ? "superseded" : ""}`, stroke: colour, d: pathOf(automatic) }),
        hers && svg("path", { class: `outline reviewed ${name}`, stroke: colour, d: pathOf(hers.rings) }),
        image.other_masks?.filter((mask) => mask.task === name).map(({ reader, rings }) =>
          svg("path", { class: `outline individual ${name}`, stroke: source.getReaderColor(reader), d: pathOf(rings) })),
      ];
    }));
    this.redraw();
  }

  // The pane may have no size yet, so the box is placed when it is next drawn.
  show(box) {
    this.sought = box;
    this.redraw();
  }

  place(box) {
    const [x, y, width, height] = movedBox(this.frame.matrix, box), least = this.frame.box[3] / (this.isInteractive ? 4 : 10);
    const scale = Math.min(this.size[0] / Math.max(1.5 * width, least), this.size[1] / Math.max(1.5 * height, least));
    this.look((this.zoom * scale) / this.scale, { x: x + width / 2, y: y + height / 2 });
    this.sought = box;
  }

  // The same view of the other visit follows, at the same distance from its chest wall.
  look(zoom, centre, { follows = false } = {}) {
    const [left, top, width, height] = this.frame.box;
    this.sought = null;
    this.zoom = clamp(zoom, 1, MOST_ZOOM);
    this.centre = centre && { x: clamp(centre.x, left, left + width), y: clamp(centre.y, top, top + height) };
    if (!follows && this.twin) {
      const [from, to] = [this, this.twin].map(({ frame: { box, chestOnRight } }) => ({ x: box[0] + chestOnRight * box[2], y: box[1] + box[3] / 2 }));
      this.twin.look(zoom, centre && { x: this.centre.x - from.x + to.x, y: this.centre.y - from.y + to.y }, { follows: true });
    }
    this.redraw();
  }

  pan(right, down) {
    this.look(this.zoom, { x: this.middle.x - right / this.scale, y: this.middle.y - down / this.scale });
  }

  zoomBy(factor, event) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM), { middle } = this, share = this.zoom / zoom;
    const { x, y } = event ? this.frame.matrix.transformPoint(this.pointOf(event)) : middle;
    this.look(zoom, zoom === 1 ? null : { x: x + (middle.x - x) * share, y: y + (middle.y - y) * share });
  }

  // One pointer pans or uses the tool, and two fingers pinch and pan.
  listen() {
    const pointers = new Map();
    let gesture = null;
    const spread = () => {
      const [a, b = a] = pointers.values();
      const centre = { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2 };
      return { ...centre, apart: Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) };
    };
    const release = (event, how) => {
      if (pointers.delete(event.pointerId)) gesture?.[how]?.();
      gesture = null;
    };
    this.isInteractive = true;
    build(this.node, {
      pointerdown: (event) => {
        gesture?.cancel?.();
        pointers.set(event.pointerId, event);
        this.node.setPointerCapture(event.pointerId);
        const tool = event.button === 2 ? windowTool : event.button === 0 && !event.shiftKey && viewing.tool;
        gesture = tool && pointers.size === 1 ? tool(this, event) : null;
      },
      pointermove: (event) => {
        if (!pointers.has(event.pointerId)) return;
        const before = spread();
        pointers.set(event.pointerId, event);
        if (gesture) return gesture.move(event);
        const now = spread();
        this.pan(now.clientX - before.clientX, now.clientY - before.clientY);
        if (before.apart && now.apart) this.zoomBy(now.apart / before.apart, now);
      },
      pointerup: (event) => release(event, "end"),
      pointercancel: (event) => release(event, "cancel"),
      contextmenu: (event) => event.preventDefault(),
      wheel: (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 4 : 1);
        this.zoomBy(2 ** (-clamp(pixels, -120, 120) / 300), event);
      },
    });
  }
}
