// The timeline: the report's picture, with a lane for tags and with proposals hatched.

const SCALE = 1.25; // it is drawn narrow and stretched, for larger type and rows
const TAG_ROW = 20;

// The steps that show in a view. Of those that end within one pixel, the first stands for all.
function visibleSteps(steps, from, to, nPixels) {
  const [shown, pixel] = [[], (to - from) / nPixels];
  for (let i = indexAfter(steps, from); i < steps.length && steps[i][0] < to; i++) {
    const [step, last] = [steps[i], shown.at(-1)];
    if (last && last[1] - last[0] < pixel && step[1] - last[0] < 2 * pixel) {
      shown[shown.length - 1] = [last[0], step[1], ...last.slice(2)];
    } else shown.push(step);
  }
  return shown;
}

class Lanes extends Picture {
  // `proposals` is null without a model. Each is [start, end, label, confidence].
  constructor({ steps, tags }, proposals, moments, view, width) {
    const show = (all) => visibleSteps(all, view.from, view.to, width);
    const [own, proposed] = [show(steps), show(proposals ?? [])];
    const confidence = proposed.map((step) => 100 * step[3]);
    const tracks = [
      { name: "tags", tags },
      { name: "yours", steps: own, isOwn: true },
      ...(proposals ? [{ name: "model", steps: proposed, confidence, own }] : []),
    ];
    const flags = moments.map((time) => [time]);
    super({ tracks, flags, rate: 1 }, { ...view, focus: null }, width);
    for (const { path, outline } of this.paths.values()) path.setAttribute("d", outline.join(""));
  }

  // Thousands of boxes are quick to draw as one path for each colour and height on the page.
  box(x, y, width, height, fill, opacity = 1) {
    if (!(width > 0)) return;
    const key = `${fill} ${y} ${opacity}`;
    if (!(this.paths ??= new Map()).has(key)) {
      this.paths.set(key, {
        path: this.node.appendChild(svg("path", { fill, opacity })),
        outline: [],
      });
    }
    const round = (value) => Math.round(value * 100) / 100;
    const [left, across] = [round(x), round(width)];
    this.paths.get(key).outline.push(`M${left} ${y}h${across}v${round(height)}h${-across}z`);
  }

  addTrack(track) {
    this.y ||= 10; // the room for doubtful moments, so that nothing jumps when they come
    (this.tops ??= {})[track.name] = this.y;
    const height = track.tags ? TAG_ROW : ROW;
    this.box(this.left, this.y, this.width - this.left, height, track.tags ? "#fafbfc" : "#f0f2f5");
    if (track.tags) this.addTags(track.tags);
    else if (track.isOwn) super.addTrack(track);
    else this.addProposals(track);
    this.y += 2;
  }

  addTags(tags) {
    this.text(this.left - 8, this.y + TAG_ROW / 2, "tags", MUTED, "end");
    const shown = tags.filter(([time]) => this.from <= time && time <= this.to);
    shown.forEach(([time, label], i) => {
      const [x, { name }] = [this.x(time), labelOf(label)];
      const room = (shown[i + 1] ? this.x(shown[i + 1][0]) : this.width) - x - 10;
      this.swatch(x - 3, this.y + 1, 6, TAG_ROW - 2, label);
      if (room > 20) this.text(x + 6, this.y + TAG_ROW / 2, shortened(name, room), INK, "start");
    });
    this.y += TAG_ROW;
  }

  // Pale and hatched, with a red line wherever the person says otherwise.
  addProposals({ steps, confidence, own }) {
    const lines = svg("path", { d: "M0 0h2v6h-2z", fill: "#fff", opacity: 0.75 });
    const size = { width: 6, height: 6, patternUnits: "userSpaceOnUse" };
    this.node.append(
      svg("pattern", { id: "hatch", ...size, patternTransform: "rotate(45)" }, lines),
    );
    this.text(this.left - 8, this.y + ROW / 2, "model", MUTED, "end");
    const boxes = steps.map(([start, end, label]) => [
      this.x(start),
      this.x(end) - this.x(start),
      label,
    ]);
    for (const [x, width, label] of boxes) {
      this.box(x, this.y, width - (width > 4 ? 1 : 0), ROW, labelOf(label).fill, 0.5);
    }
    this.box(this.left, this.y, this.width - this.left, ROW, "url(#hatch)");
    for (const [x, width, label] of boxes) {
      const { name } = labelOf(label);
      if (width > 30 || (width > 20 && widthOf(name) < width - 6))
        this.text(x + width / 2, this.y + ROW / 2, shortened(name, width - 6), INK);
    }
    this.y += ROW + 2;
    for (const [start, end] of mistakes(own, steps)) this.stretch(start, end, this.y, 2, WRONG);
    this.y += 3;
    this.addDoubt({ steps, confidence });
  }

  laneAt(y) {
    const within = ([name, top]) => top <= y && y < top + (name === "tags" ? TAG_ROW : ROW) + 2;
    return Object.entries(this.tops).find(within)?.[0] ?? null;
  }
}
