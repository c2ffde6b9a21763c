// The list of timelines. Only those on show are drawn, so thousands of recordings stay quick.

const [FIRST_SHOWN, MORE_SHOWN] = [5, 20];

function swatchOf(label) {
  const { fill, stripe } = labelOf(label);
  return html("i", { style: `background:linear-gradient(${fill} 70%, ${stripe ?? fill} 70%)` });
}

function button(text, onclick, attributes = {}) {
  return Object.assign(html("button", { type: "button", ...attributes }, text), { onclick });
}

// What the tip says about a time.
function details(recording, cut, time) {
  const at = (t) => timeText(t, recording);
  const small = (text) => html("span", { class: "small" }, text);
  const lines = [[html("b", {}, recording.rate ? at(time) : `frame ${at(time)}`)]];
  for (const track of tracksOf(recording, cut)) {
    const index = track.steps.findIndex(([start, end]) => start <= time && time < end);
    if (index < 0) {
      if (track.steps === recording.truth) lines.push([small(`${track.name}: unlabelled`)]);
      continue;
    }
    const [start, end, label] = track.steps[index];
    const sure = track.confidence ? `, confidence ${track.confidence[index]}%` : "";
    const span = small(`  ${at(start)} to ${at(end)}${sure}`);
    lines.push([swatchOf(label), `${track.name}: `, html("b", {}, labelOf(label).name), span]);
    for (const [other, percent] of chancesAt(track, time).slice(0, 4)) {
      lines.push(["     ", swatchOf(other), small(`${percent}% ${labelOf(other).name}`)]);
    }
    for (const [flagged, text] of recording.flags) if (flagged === start) lines.push([`▼ ${text}`]);
  }
  return lines;
}

class Row {
  constructor(recording) {
    const { cuts, end, id, facts, video } = recording;
    this.recording = recording;
    this.view = { from: 0, to: end, cut: cuts[Math.floor((cuts.length - 1) / 2)] };
    this.time = -1; // where the keys have got to
    [this.cursor, this.playhead, this.selection] = ["cursor", "playhead", "selection"].map((name) =>
      html("div", { class: name, hidden: "" }),
    );
    const spoken = `Timeline of ${id}. Arrow keys go from step to step.`;
    this.strips = html("div", { class: "strips", tabindex: 0, role: "group", "aria-label": spoken });
    this.cuts = cuts.map((cut) => button(cut.name, () => this.draw({ cut })));
    this.whole = button("Zoom out", () => this.draw({ from: 0, to: end }));
    const length = timeText(end, recording, 0) + (recording.rate ? "" : " frames");
    const save = (format) =>
      button(format.toUpperCase(), () => savePicture(this.pictured().withLegend(), id, format));
    const heading = html(
      "div",
      { class: "controls" },
      html("h3", {}, id),
      html("span", { class: "small" }, [...facts, length, ...(video ? ["video"] : [])].join(" · ")),
      ...(cuts.length ? [html("span", { class: "cuts small" }, "forecast at ", ...this.cuts)] : []),
      html("span", { class: "save" }, this.whole, " ", save("svg"), " ", save("pdf")),
    );
    this.node = html("div", { class: `recording${video ? " has-video" : ""}` }, heading, this.strips);
    this.listen();
  }

  pictured() {
    return new Picture(this.recording, { ...this.view, focus: viewer.focus }, viewer.width);
  }

  draw(changes = {}) {
    const { from, to, cut } = Object.assign(this.view, changes);
    this.picture = this.pictured();
    this.strips.replaceChildren(this.picture.node, this.cursor, this.playhead, this.selection);
    this.whole.hidden = from === 0 && to === this.recording.end;
    this.cuts.forEach((one, i) => one.setAttribute("aria-pressed", this.recording.cuts[i] === cut));
    this.follow();
  }

  mark(line, time) {
    line.hidden = time === null || time < this.view.from || time > this.view.to;
    if (!line.hidden) line.style.left = `${this.picture.x(time)}px`;
  }

  follow() {
    this.mark(this.playhead, player.timeIn(this.recording));
  }

  point(time, clientY) {
    const { left, bottom } = this.strips.getBoundingClientRect();
    this.mark(this.cursor, time);
    const lines = details(this.recording, this.view.cut, time);
    showTip(left + this.picture.x(time), clientY ?? bottom - 18, lines);
  }

  step(forwards) {
    const { from, to, cut } = this.view;
    const starts = tracksOf(this.recording, cut).flatMap(({ steps }) => steps.map(([t]) => t));
    const inView = starts.filter((time) => from <= time && time < to).sort((a, b) => a - b);
    const next = forwards ? inView.find((t) => t > this.time) : inView.findLast((t) => t < this.time);
    if (next !== undefined) this.point((this.time = next));
  }

  listen() {
    const { strips, selection } = this;
    const xOf = (event) => event.clientX - strips.getBoundingClientRect().left;
    let pressed = null;
    const release = () => ([pressed, selection.hidden] = [null, true]);
    strips.onpointerdown = (event) => {
      if (event.button !== 0) return;
      pressed = xOf(event);
      strips.setPointerCapture(event.pointerId);
      this.point(this.picture.timeAt(pressed), event.clientY);
    };
    strips.onpointermove = (event) => {
      const x = xOf(event);
      this.point(this.picture.timeAt(x), event.clientY);
      selection.hidden = pressed === null;
      selection.style.left = `${Math.min(pressed, x)}px`;
      selection.style.width = `${Math.abs(x - pressed)}px`;
    };
    strips.onpointerup = (event) => {
      if (pressed === null) return;
      const ends = [pressed, xOf(event)].sort((a, b) => a - b);
      const [from, to] = ends.map((x) => this.picture.timeAt(x));
      release();
      if (ends[1] - ends[0] < 8) player.seek(this.recording, to);
      else if (to - from > this.recording.end * 1e-6) this.draw({ from, to });
    };
    strips.onpointercancel = release;
    strips.onpointerleave = strips.onblur = ({ pointerType }) => {
      if (pointerType === "touch") return; // a finger leaves as soon as it has tapped
      this.cursor.hidden = true;
      hideTip();
    };
    strips.onkeydown = (event) => {
      if (event.key === "Enter") player.seek(this.recording, Math.max(this.time, 0));
      if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
      if (event.altKey || event.metaKey) return; // the browser's Back and Forward
      event.preventDefault();
      this.step(event.key === "ArrowRight");
    };
  }
}

const viewer = {
  focus: null, // the label that the legend has picked out
  nShown: FIRST_SHOWN,
  width: 0,
  rows: new Map(),
  shown: [],

  start({ labels, orders, recordings }) {
    byId("order").append(...orders.map(([name]) => html("option", {}, name)));
    byId("order").onchange = byId("search").oninput = () => this.list(FIRST_SHOWN);
    byId("more").onclick = () => this.list(this.nShown + MORE_SHOWN);
    const seeking = recordings.some(({ video }) => video) ? ", click to see the video" : "";
    byId("hint").textContent = `Hover for details, drag to zoom${seeking}. Pick a step to find it.`;
    const byName = [...labels.keys()].sort((a, b) =>
      labels[a].name.localeCompare(labels[b].name, "en", { numeric: true }),
    );
    for (const label of byName) {
      const pick = () => this.pick(this.focus === label ? null : label);
      const chip = button(swatchOf(label), pick, { "data-label": label, "aria-pressed": false });
      byId("legend").append(filled(chip, {}, [html("span", {}, labels[label].name)]));
    }
    for (const link of document.querySelectorAll("[data-show]")) {
      link.onclick = () => this.show(...link.dataset.show.split(" ").map(Number));
      // Not onkeydown, which by returning false would swallow Tab and every other key.
      link.addEventListener("keydown", ({ key }) => key === "Enter" && link.click());
    }
    player.video.ontimeupdate = () => this.shown.forEach((row) => row.follow());
    addEventListener("resize", () => this.redraw());
    this.list(FIRST_SHOWN);
  },

  redraw() {
    this.width = Math.max(byId("recordings").clientWidth, 200); // once, since it costs a layout
    this.shown.forEach((row) => row.draw());
  },

  pick(label) {
    this.focus = label;
    for (const chip of byId("legend").children) {
      chip.setAttribute("aria-pressed", Number(chip.dataset.label) === label);
    }
    this.list(FIRST_SHOWN);
  },

  matches({ id, truth, tracks, cuts }) {
    if (!id.toLowerCase().includes(byId("search").value.trim().toLowerCase())) return false;
    if (this.focus === null) return true;
    const said = [...tracks, ...cuts.flatMap((cut) => cut.tracks)].map(({ steps }) => steps);
    return [truth ?? [], ...said].some((steps) => steps.some((step) => step[2] === this.focus));
  },

  // The recording `first` stands above the rest, whatever the order and the filters.
  list(nShown, first = null) {
    const { orders, recordings } = DATA.timelines;
    const order = orders[byId("order").selectedIndex][1];
    const found = order.filter((index) => index !== first && this.matches(recordings[index]));
    if (first !== null) found.unshift(first);
    this.nShown = nShown;
    this.shown = found.slice(0, nShown).map((index) => {
      if (!this.rows.has(index)) this.rows.set(index, new Row(recordings[index]));
      return this.rows.get(index);
    });
    this.redraw();
    byId("recordings").replaceChildren(...this.shown.map((row) => row.node));
    byId("more").hidden = found.length <= nShown;
    const count = `${this.shown.length} of ${found.length.toLocaleString("en")} shown`;
    byId("count").textContent = found.length ? count : "No recording matches.";
  },

  // Brings a stretch into view, with some time on either side.
  show(index, start, end) {
    this.list(this.nShown, index);
    const [row] = this.shown;
    const margin = Math.max(2 * (end - start), row.recording.end / 20);
    row.draw({ from: Math.max(start - margin, 0), to: Math.min(end + margin, row.recording.end) });
    byId("viewer").scrollIntoView();
    row.strips.focus({ preventScroll: true });
    row.mark(row.cursor, (row.time = start));
    player.seek(row.recording, start);
  },
};

if (DATA.timelines) viewer.start(DATA.timelines);
