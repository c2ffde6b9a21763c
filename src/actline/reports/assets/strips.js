// Draws one recording. A step is [start, end, label], in the recording's own units of time.

const FONT = "Helvetica, Arial, Liberation Sans, DejaVu Sans, sans-serif";
const [INK, MUTED, WRONG] = ["#1b2430", "#5b6675", "#d92d20"];
const [ROW, BANDS, DOUBT] = [24, 64, 16];
const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600];

const ruler = html("canvas").getContext("2d");
ruler.font = `11px ${FONT}`;
const widthOf = (text) => ruler.measureText(text).width;
const labelOf = (index) => DATA.timelines.labels[index];

function shortened(text, room) {
  const letters = [...text];
  if (widthOf(text) <= room) return text;
  while (letters.length && widthOf(`${letters.join("")}…`) > room) letters.pop();
  return `${letters.join("")}…`;
}

function timeText(time, { rate }, digits = 1) {
  if (!rate) return Math.floor(time).toLocaleString("en");
  const total = Number((time / rate).toFixed(digits));
  if (total < 60) return `${total} s`;
  const seconds = String(Number((total % 60).toFixed(digits))).replace(/^\d(?!\d)/, "0$&");
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}

// A round length of time that is at least `least`.
function tickOf(least, { rate }) {
  const round = (value) => {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * [1, 2, 5, 10].find((factor) => factor * power >= value * 0.999);
  };
  if (!rate) return Math.max(round(least), 1);
  const seconds = least / rate;
  if (seconds <= 10) return rate * round(seconds);
  return rate * (CLOCK_STEPS.find((step) => step >= seconds) ?? 3600 * round(seconds / 3600));
}

// Where a track says another thing than the truth. Unlabelled time counts for nothing.
function mistakes(truth, steps) {
  const found = [];
  for (let i = 0, j = 0; i < truth.length && j < steps.length; ) {
    const [a, b] = [truth[i], steps[j]];
    const [start, end] = [Math.max(a[0], b[0]), Math.min(a[1], b[1])];
    if (start < end && a[2] !== b[2]) found.push([start, end]);
    if (a[1] < b[1]) i++;
    else j++;
  }
  return found;
}

function tracksOf(recording, cut) {
  const truth = recording.truth ? [{ name: DATA.timelines.truth, steps: recording.truth }] : [];
  return [...truth, ...(cut ?? recording).tracks];
}

// The chances at a time, as [label, percent], likeliest first.
function chancesAt({ steps, chances }, time) {
  if (!chances) return [];
  const share = (time - steps[0][0]) / (steps.at(-1)[1] - steps[0][0]);
  const found = chances.map(([label, bins]) => [label, bins[Math.floor(share * bins.length)]]);
  return found.filter(([, percent]) => percent > 0).sort((a, b) => b[1] - a[1]);
}

class Picture {
  // `view` holds the stretch on show (from, to), the forecast's `cut`, and the label in `focus`.
  constructor(recording, view, width) {
    Object.assign(this, view, { recording, width, y: recording.flags.length ? 10 : 0 });
    const tracks = tracksOf(recording, view.cut);
    const names = Math.max(44, ...tracks.map((track) => widthOf(track.name)));
    this.left = Math.ceil(Math.min(names, width / 5)) + 10;
    this.used = new Set();
    this.node = svg("svg", { "font-family": FONT, "font-size": 11, style: "white-space:pre" });
    for (const track of tracks) this.addTrack(track);
    if (view.cut) this.addCut(view.cut.at);
    this.addFlags();
    this.addAxis();
    this.fit();
  }

  x(time) {
    const share = Math.min(Math.max((time - this.from) / (this.to - this.from), 0), 1);
    return this.left + share * (this.width - this.left);
  }

  timeAt(x) {
    const share = Math.min(Math.max((x - this.left) / (this.width - this.left), 0), 1 - 1e-9);
    return this.from + share * (this.to - this.from);
  }

  fit() {
    const { width, y: height } = this;
    filled(this.node, { width, height, viewBox: `0 0 ${width} ${height}` }, []);
  }

  box(x, y, width, height, fill, opacity = 1) {
    if (width > 0) this.node.append(svg("rect", { x, y, width, height, fill, opacity }));
  }

  stretch(start, end, y, height, fill) {
    this.box(this.x(start), y, this.x(end) - this.x(start), height, fill);
  }

  text(x, y, text, fill, anchor = "middle") {
    this.node.append(svg("text", { x, y: y + 4, fill, "text-anchor": anchor }, text));
  }

  isDim(label) {
    return this.focus !== null && this.focus !== label;
  }

  swatch(x, y, width, height, label) {
    const { fill, stripe } = labelOf(label);
    const opacity = this.isDim(label) ? 0.12 : 1;
    this.box(x, y, width, height, fill, opacity);
    if (stripe) this.box(x, y + height * 0.75, width, height / 4, stripe, opacity);
    this.used.add(label);
  }

  addTrack(track) {
    const { steps, name, confidence } = track;
    const { truth } = this.recording;
    this.text(this.left - 8, this.y + ROW / 2, shortened(name, this.left - 9), MUTED, "end");
    for (const [start, end, label] of steps) {
      const [x, width] = [this.x(start), this.x(end) - this.x(start)];
      if (width <= 0) continue;
      this.swatch(x, this.y, width - (width > 4 ? 1 : 0), ROW, label);
      const { name: text, ink, stripe } = labelOf(label);
      if (width > 20 && !this.isDim(label) && widthOf(text) < width - 6) {
        this.text(x + width / 2, this.y + (stripe ? 9 : ROW / 2), text, ink);
      }
    }
    this.y += ROW + 2;
    if (truth && steps !== truth) {
      for (const [start, end] of mistakes(truth, steps)) this.stretch(start, end, this.y, 3, WRONG);
      this.y += 6;
    }
    if (confidence) this.addDoubt(track);
    if (track.chances) this.addBands(track);
  }

  addDoubt({ steps, confidence }) {
    this.text(this.left - 8, this.y + DOUBT / 2, "doubt", MUTED, "end");
    steps.forEach(([start, end], index) => {
      const doubt = 1 - confidence[index] / 100;
      this.stretch(start, end, this.y, DOUBT * doubt, doubt > 0.5 ? WRONG : "#b4bcc8");
    });
    this.y += DOUBT + 2;
  }

  // Stacked from the bottom, up to 100%. What is left blank is the chance of anything else.
  addBands({ steps, chances }) {
    const [start, end] = [steps[0][0], steps.at(-1)[1]];
    const nBins = chances[0][1].length;
    const edge = (bin) => this.x(start + ((end - start) * bin) / nBins);
    const floor = Array(nBins).fill(this.y + BANDS);
    const names = [];
    this.text(this.left - 8, this.y + BANDS / 2, "chances", MUTED, "end");
    this.stretch(start, end, this.y, BANDS, "#f5f6f8");
    for (const [label, bins] of chances) {
      const heights = bins.map((percent) => (BANDS * percent) / 100);
      const outline = (share) => {
        const side = (bin, y) => [`${edge(bin)},${y}`, `${edge(bin + 1)},${y}`];
        const upper = floor.flatMap((y, bin) => side(bin, y - share * heights[bin]));
        return [...upper, ...floor.flatMap((y, bin) => side(bin, y)).reverse()].join(" ");
      };
      const { fill, stripe, name, ink } = labelOf(label);
      const opacity = this.isDim(label) ? 0.12 : 1;
      this.node.append(svg("polygon", { points: outline(1), fill, opacity }));
      if (stripe) this.node.append(svg("polygon", { points: outline(0.25), fill: stripe, opacity }));
      this.used.add(label);
      // The name goes where the band is thickest over the name's whole width.
      let best = { room: 14 };
      for (let first = 0; first < nBins && !this.isDim(label); first++) {
        let [top, bottom] = [-Infinity, Infinity];
        for (let last = first; last < nBins; last++) {
          top = Math.max(top, floor[last] - heights[last]);
          bottom = Math.min(bottom, floor[last]);
          if (edge(last + 1) - edge(first) < widthOf(name) + 6) continue;
          const [x, y] = [(edge(first) + edge(last + 1)) / 2, (top + bottom) / 2];
          if (bottom - top > best.room) best = { room: bottom - top, x, y };
          break;
        }
      }
      if (best.x) names.push([best.x, best.y, name, ink]);
      heights.forEach((height, bin) => (floor[bin] -= height));
    }
    for (const name of names) this.text(...name);
    this.y += BANDS + 4;
  }

  addCut(at) {
    const top = ROW + 2; // below the truth
    const height = Math.max(this.y - top - 4, 0);
    this.stretch(0, at, top, height, "#eceff3");
    if (height && this.x(at) - this.left > 44) {
      this.text((this.left + this.x(at)) / 2, top + height / 2, "seen", MUTED);
    }
    if (this.from <= at && at <= this.to) this.box(this.x(at) - 1, 0, 2, this.y - 2, INK);
  }

  addFlags() {
    for (const [time] of this.recording.flags) {
      if (time < this.from || time > this.to) continue;
      this.node.append(svg("path", { d: `M${this.x(time) - 5} 0h10l-5 9z`, fill: INK }));
    }
  }

  addAxis() {
    const tick = tickOf(((this.to - this.from) * 90) / this.width, this.recording);
    for (let index = Math.ceil(this.from / tick); index * tick <= this.to; index++) {
      const x = this.x(index * tick);
      this.box(x - 0.5, this.y - 1, 1, 4, "#9aa3af");
      const text = timeText(index * tick, this.recording, 2);
      if (x + widthOf(text) / 2 < this.width) this.text(x, this.y + 10, text, MUTED);
    }
    this.y += 19;
  }

  // For a saved picture, which has no page around it.
  withLegend() {
    let x = this.left;
    this.y += 6;
    for (const label of [...this.used]) {
      const { name } = labelOf(label);
      if (x > this.left && x + 16 + widthOf(name) > this.width) [x, this.y] = [this.left, this.y + 18];
      this.swatch(x, this.y, 12, 12, label);
      this.text(x + 16, this.y + 6, name, INK, "start");
      x += 30 + widthOf(name);
    }
    this.y += 18;
    this.fit();
    return this.node;
  }
}
