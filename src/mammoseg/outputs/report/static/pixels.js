import { buildWindowFilter, describeWindow } from "#report/window_level.js";

// What a pane can draw: a picture from the results folder, or the image's own pixels.
// Both draw in the source's pixels. A window moves and stretches the default greys, and may invert them.
const PLAIN_WINDOW = { level: 0, contrast: 1, inverted: false };

class Picture {
  constructor(bitmap, box) {
    Object.assign(this, { bitmap, box });
  }

  // The filter applies to the whole canvas, so the surround is drawn too and gets the same grey as the picture's black.
  draw(context, visible, window) {
    context.canvas.style.filter = buildWindowFilter(window);
    context.fillRect(...visible);
    context.drawImage(this.bitmap, ...this.box);
  }
}

const loadBitmap = remembering(12, (path) => new Promise((resolve, reject) => {
  const element = html("img", {
    src: path,
    load: () => resolve(createImageBitmap(element)),
    error: () => reject(new Error(`${path} is missing. Keep this page beside its pictures directory.`)),
  });
}));

const loadPicture = async ({ plain, box }) => new Picture(await loadBitmap(plain), box);

class DeepPixels {
  static scratch = html("canvas");

  constructor(values, { box, shape: [height, width], tone }) {
    Object.assign(this, { values, box, height, width, tone });
  }

  // How many of the source's pixels one of these covers.
  get step() {
    return this.box[2] / this.width;
  }

  // The screen's pixel for each 16-bit value. The window is applied to the values, before any depth is lost.
  colours(window) {
    if (this.window === window) return this.table;
    const [values, greys] = this.tone, span = (255 * (values[1] - values[0])) / greys[1], centre = values[0] + span / 2;
    const table = new Uint32Array(65536);
    for (let value = 0, knot = 1; value < table.length; value++) {
      const moved = centre + (value - centre - window.level * span) * window.contrast;
      while (knot < values.length - 1 && moved > values[knot]) knot++;
      const share = clamp((moved - values[knot - 1]) / (values[knot] - values[knot - 1]), 0, 1);
      const grey = value && Math.round(greys[knot - 1] + share * (greys[knot] - greys[knot - 1]));
      table[value] = 0xff000000 | (0x010101 * (window.inverted ? 255 - grey : grey));
    }
    Object.assign(this, { window, table });
    return table;
  }

  // Only the part that is on screen is windowed.
  draw(context, visible, window) {
    context.canvas.style.filter = "none";
    const [left, top, width, height] = this.box, across = width / this.width, down = height / this.height;
    const x0 = clamp(Math.floor((visible[0] - left) / across) - 2, 0, this.width), x1 = clamp(Math.ceil((visible[0] + visible[2] - left) / across) + 2, 0, this.width);
    const y0 = clamp(Math.floor((visible[1] - top) / down) - 2, 0, this.height), y1 = clamp(Math.ceil((visible[1] + visible[3] - top) / down) + 2, 0, this.height);
    if (x1 <= x0 || y1 <= y0) return;
    const part = new ImageData(x1 - x0, y1 - y0), out = new Uint32Array(part.data.buffer), table = this.colours(window), { values } = this;
    for (let y = y0, at = 0; y < y1; y++) {
      for (let from = y * this.width + x0, end = from + x1 - x0; from < end; from++) out[at++] = table[values[from]];
    }
    const { scratch } = DeepPixels;
    Object.assign(scratch, { width: part.width, height: part.height }).getContext("2d").putImageData(part, 0, 0);
    context.drawImage(scratch, left + x0 * across, top + y0 * down, part.width * across, part.height * down);
  }
}
