// The recording on show: its timeline, and all that keys and the pointer do to it.

const GRIP = 5; // how near a boundary or a tag the pointer must be, in the picture's units
const DOUBTFUL = 0.8; // a proposal of less confidence is worth a look

const editor = {
  id: null,
  sheet: null,
  sheets: new Map(), // so that undoing survives a visit to another recording
  view: null,
  said: null, // the model's steps, under its own names for them
  proposals: null,
  moments: [],
  chosen: null, // { lane, time }: what the next key applies to
  dragged: null, // the labels as they would be if the pointer were let go
  nOpened: 0,

  async open(id, { again = false } = {}) {
    if (!again && this.sheet?.failure) return toast("Settle the unsaved change first.");
    const [turn, isNew] = [++this.nOpened, id !== this.id || !this.sheet];
    if (isNew) {
      Object.assign(this, { id, sheet: null, said: null, proposals: null, moments: [] });
      stage.clear();
      stage.say("Opening…");
      showBanner("proposal", null);
      byId("proposing").textContent = "";
      history.replaceState(null, "", `#${encodeURIComponent(id)}`);
      this.refresh();
    }
    const { result, problem } = await call("open", { name: id });
    if (turn !== this.nOpened) return;
    if (problem) {
      this.sheet = null;
      this.sheets.delete(id);
      stage.clear();
      stage.say(problem);
      return this.refresh();
    }
    const known = this.sheets.get(id);
    if (again || !known || !(known.isDirty || known.version === result.version)) {
      this.sheets.set(id, new Sheet(id, result, (sheet) => this.changed(sheet)));
    }
    [this.sheet, this.chosen] = [this.sheets.get(id), null];
    if (isNew) {
      this.view = { from: 0, to: result.duration };
      stage.show(this.sheet);
      this.propose();
    }
    stage.sheet = this.sheet;
    this.refresh();
    stage.seek(stage.time);
  },

  async propose() {
    const [{ id }, turn] = [this, (this.nAsked = (this.nAsked ?? 0) + 1)];
    const isWanted = () => this.id === id && this.nAsked === turn && this.sheet;
    const say = (text) => (byId("proposing").textContent = text);
    const job = await follow("propose", { name: id }, isWanted, ({ share }) =>
      say(`The model is labelling this recording… ${share ? `${Math.round(100 * share)}%` : ""}`),
    );
    if (job.state === "cancelled") return;
    say("");
    showBanner("proposal", job.problem ? `The model can't label ${id}. ${job.problem}` : null);
    const moments = (job.moments ?? []).filter(({ probability = 0 }) => probability < DOUBTFUL);
    [this.said, this.moments] = [job.result, moments.map(({ time }) => time)];
    this.translate();
    this.refresh();
  },

  // Brings the model's steps to today's names, and to the recording's own frames and end.
  translate() {
    if (!this.sheet) return;
    const last = this.said?.at(-1);
    this.proposals = (this.said ?? [])
      .map((step) => {
        const end = step === last ? this.sheet.duration : this.snap(step[1]);
        return [this.snap(step[0]), end, app.rename(step[2]), step[3] ?? 1];
      })
      .filter(([start, end, label]) => end - start > TINY && label in DATA.timelines.labels);
    if (!app.state.model) this.proposals = null;
  },

  changed(sheet) {
    if (sheet === this.sheet) this.refresh();
    else showSaving();
    if (!sheet.isDirty) app.pollSoon();
  },

  refresh() {
    byId("editor").classList.toggle("off", !this.sheet);
    this.draw();
    showEditor();
  },

  // --- Drawing.

  draw() {
    if (!this.sheet) return byId("picture").firstChild?.replaceChildren();
    const [{ from, to }, { duration }] = [this.view, this.sheet];
    const width = Math.max(byId("lanes").clientWidth, 200) / SCALE;
    const labels = this.dragged ?? this.sheet.labels;
    this.doubts = this.listDoubts();
    const shown = this.doubts.filter((time) => from <= time && time <= to);
    this.lanes = new Lanes(
      labels,
      this.proposals,
      shown.length > 60 ? [] : shown,
      this.view,
      width,
    );
    byId("picture").replaceChildren(this.lanes.node);
    byId("scroll").style.visibility = to - from < duration - TINY ? "visible" : "hidden";
    Object.assign(byId("scroll").firstChild.style, {
      left: `${(100 * from) / duration}%`,
      width: `${(100 * (to - from)) / duration}%`,
    });
    if (!this.sheet.filmed) {
      const { left } = byId("lanes").getBoundingClientRect();
      stage.followView(this.view, (time) => left + SCALE * this.lanes.x(time));
    }
    this.drawMarks();
  },

  drawMarks() {
    const [{ from, to }, { time }, { lanes }] = [this.view, stage, this];
    byId("playhead").hidden = time < from || time > to;
    byId("playhead").style.left = `${SCALE * lanes.x(time)}px`;
    const item = this.dragged ? null : this.find(this.chosen);
    const isTag = this.chosen?.lane === "tags";
    byId("chosen").hidden = !item || item[0] > to || item[isTag ? 0 : 1] < from;
    if (!item) return;
    const [left, right] = isTag
      ? [lanes.x(item[0]) - 3, lanes.x(item[0]) + 3]
      : [lanes.x(item[0]), lanes.x(item[1])];
    const box = {
      left,
      top: lanes.tops[this.chosen.lane],
      width: right - left,
      height: isTag ? TAG_ROW : ROW,
    };
    for (const [side, value] of Object.entries(box))
      byId("chosen").style[side] = `${SCALE * value}px`;
  },

  // The playhead has moved. The view follows it, a page at a time.
  followPlayhead() {
    if (!this.sheet || !this.lanes) return;
    const [{ from, to }, { time }] = [this.view, stage];
    if (stage.isPlaying) this.chosen = null;
    if ((time < from || time > to) && !this.isPointing)
      this.look(time - (to - from) * 0.1, to - from);
    else this.drawMarks();
    if (!this.sheet.filmed) stage.drawSignals();
    showPlayhead();
  },

  look(from, length) {
    const { duration, fps } = this.sheet;
    length = Math.min(Math.max(length, 12 / fps), duration);
    from = Math.min(Math.max(from, 0), duration - length);
    this.view = { from, to: from + length };
    this.draw();
  },

  zoom(factor, around = stage.time) {
    const { from, to } = this.view;
    if (around < from || around > to) around = (from + to) / 2;
    if (factor < 1 && to - from <= 12 / this.sheet.fps + TINY) return;
    this.look(around - (around - from) * factor, (to - from) * factor);
  },

  // --- Finding things.

  // The nearest start of a frame.
  snap(time) {
    const { fps, duration } = this.sheet;
    const snapped = Math.round((1e6 * Math.round(time * fps)) / fps) / 1e6;
    return snapped > duration - 0.5 / fps ? duration : Math.max(snapped, 0);
  },

  get frameStart() {
    return this.snap(stage.frame / this.sheet.fps);
  },

  find(place) {
    if (!place) return null;
    const { steps, tags } = this.sheet.labels;
    if (place.lane === "tags")
      return tags.find(([time]) => Math.abs(time - place.time) < 0.51 / this.sheet.fps);
    return stepAt(place.lane === "yours" ? steps : (this.proposals ?? []), place.time);
  },

  // What is chosen, or else the first thing under the playhead in one of some lanes.
  target(...lanes) {
    const places = [this.chosen, ...lanes.map((lane) => ({ lane, time: stage.time }))];
    const place = places.find((one) => this.find(one));
    return place ? { ...place, item: this.find(place) } : {};
  },

  // The moments that `suggest` names, unsure proposals, and tags that the steps contradict.
  listDoubts() {
    const [{ steps, tags }, proposals] = [this.sheet.labels, this.proposals ?? []];
    const unsure = proposals.filter((step) => step[3] < DOUBTFUL).map(([a, b]) => (a + b) / 2);
    const isSaid = (time) => stepAt(proposals, time)?.[3] < DOUBTFUL;
    const open = [...unsure, ...this.moments.filter((time) => !isSaid(time))];
    const contradicted = tags.filter(([time, label]) => {
      const step = stepAt(steps, time) ?? stepAt(proposals, time);
      return step && step[2] !== label;
    });
    const times = [
      ...open.filter((time) => !stepAt(steps, time)),
      ...contradicted.map(([time]) => time),
    ];
    return times.sort((a, b) => a - b);
  },

  get nOpenProposals() {
    const isOpen = ([start, end]) => gapsIn(this.sheet.labels.steps, start, end).length;
    return (this.proposals ?? []).filter(isOpen).length;
  },

  // --- Moving.

  go(time) {
    this.chosen = null;
    stage.seek(time);
    showEditor();
  },

  stepFrames(n) {
    stage.pause();
    this.go((stage.frame + n + 0.5) / this.sheet.fps);
  },

  goToNext(times, forwards) {
    const [{ fps }, { frame }] = [this.sheet, stage];
    const frameOf = (time) => Math.floor(time * fps + 1e-3);
    const next = forwards
      ? times.find((t) => frameOf(t) > frame)
      : times.findLast((t) => frameOf(t) < frame);
    if (next !== undefined) this.go(next);
    return next !== undefined;
  },

  goToBoundary(forwards) {
    const { steps, tags } = this.sheet.labels;
    const open = (this.proposals ?? []).filter(([start]) => !stepAt(steps, start));
    const times = [0, ...[...steps, ...open, ...tags].map(([time]) => time), this.sheet.duration];
    this.goToNext(
      times.sort((a, b) => a - b),
      forwards,
    );
  },

  goToDoubt() {
    stage.pause();
    if (!this.doubts.length) return toast("No doubtful moment is left in this recording.");
    if (!this.goToNext(this.doubts, true)) this.go(this.doubts[0]);
  },

  // --- Changing.

  get canChange() {
    const hindrance =
      (!isConnected && "actline has stopped, so nothing can be saved.") ||
      (!app.state.writable && "This folder is read-only.") ||
      (this.sheet.failure && "Settle the unsaved change first.");
    if (hindrance) toast(hindrance);
    return !hindrance;
  },

  change(changes) {
    this.chosen = null;
    if (this.canChange) this.sheet.change(changes);
  },

  // A step's key relabels what is chosen or already labelled, and elsewhere leaves a tag.
  press(label) {
    const [{ steps, tags }, { lane, item }] = [this.sheet.labels, this.target("tags", "yours")];
    if (item && lane !== "tags")
      return this.change({ steps: relabelled(steps, item[0], item[1], label) });
    const time = item ? item[0] : Math.round(stage.time * 1e6) / 1e6;
    this.change({ tags: tagged(tags, time, label, 0.51 / this.sheet.fps) });
  },

  // From this frame to the end of the step, the proposal or the gap that it is in.
  startHere(label) {
    const [{ steps }, start] = [this.sheet.labels, this.frameStart];
    const gap = gapsIn(steps, stage.time, this.sheet.duration)[0]?.[1] ?? this.sheet.duration;
    const proposed = stepAt(this.proposals ?? [], stage.time)?.[1] ?? gap;
    const end = stepAt(steps, stage.time)?.[1] ?? Math.min(gap, proposed);
    this.change({ steps: relabelled(this.closeGap(start, label), start, end, label) });
  },

  // The steps, with the one before lasting until `label` starts. Otherwise a proposal that starts
  // too early would fill the gap when it is accepted, and so undo the correction.
  closeGap(start, label) {
    const [{ steps }, proposals] = [this.sheet.labels, this.proposals ?? []];
    const [first, , proposed] = stepAt(proposals, start + TINY) ?? [start];
    const [from, to] = gapsIn(steps, first, start).at(-1) ?? [];
    if (to !== start || stepAt(steps, start + TINY)) return steps;
    const before =
      stepAt(steps, from - TINY) ?? (proposed === label ? stepAt(proposals, from - TINY) : null);
    if (!before || before[2] === label || ![label, before[2]].includes(proposed)) return steps;
    return accepted(accepted(steps, [before]), [[from, start, before[2]]]);
  },

  split() {
    const step = stepAt(this.sheet.labels.steps, stage.time);
    if (!step) return toast("Put the playhead inside one of your steps to split it.");
    if (this.frameStart - step[0] < TINY) return toast("A step starts here already.");
    this.startHere(step[2]);
  },

  merge() {
    const [{ steps }, { lane, item }] = [this.sheet.labels, this.target("yours")];
    const next = lane === "yours" && steps[steps.indexOf(item) + 1];
    if (!next) return toast("Put the playhead in one of your steps that has another after it.");
    this.change({ steps: painted(steps, item[0], next[1], item[2]) });
  },

  remove() {
    const [{ steps, tags }, { lane, item }] = [this.sheet.labels, this.target("tags", "yours")];
    if (lane === "tags") this.change({ tags: tags.filter((tag) => tag !== item) });
    else if (lane === "yours") this.change({ steps: painted(steps, item[0], item[1], null) });
    else toast("Click one of your tags or steps to delete it.");
  },

  // Over time that is all labelled, it is taken as a wish to replace those labels.
  accept() {
    const [{ steps }, step] = [this.sheet.labels, stepAt(this.proposals ?? [], stage.time)];
    if (!step) return toast("The model has proposed nothing here.");
    const [start, end, label] = step;
    const isOpen = gapsIn(steps, start, end).length;
    if (isOpen) this.change({ steps: accepted(steps, [step]) });
    else if (this.chosen?.lane === "model")
      this.change({ steps: relabelled(steps, start, end, label) });
    if (!stage.isPlaying) this.go(end);
  },

  acceptAll() {
    if (this.nOpenProposals)
      this.change({ steps: accepted(this.sheet.labels.steps, this.proposals) });
  },

  travel(isBack) {
    const { past, future } = this.sheet;
    this.chosen = null;
    if (this.canChange) this.sheet.travel(...(isBack ? [past, future] : [future, past]));
  },

  // --- The pointer.

  // What is under it. A `grip` is the time of a tag or boundary that is near enough to drag.
  locate({ clientX, clientY }) {
    const { left, top } = byId("lanes").getBoundingClientRect();
    const [x, lane] = [(clientX - left) / SCALE, this.lanes.laneAt((clientY - top) / SCALE)];
    const [time, { steps, tags }] = [this.lanes.timeAt(x), this.sheet.labels];
    const near = (own) => {
      const at = indexAfter(own, time);
      return own.slice(Math.max(at - 1, 0), at + 1).flatMap(([start, end]) => [start, end]);
    };
    const isOverruled = (edge) => stepAt(steps, edge - TINY)?.[1] > edge + TINY;
    const grips = {
      tags: () => tags.map(([at]) => at),
      yours: () => near(steps),
      model: () => near(this.proposals).filter((edge) => !isOverruled(edge)),
    }[lane]?.();
    const distance = (at) =>
      at < this.view.from || at > this.view.to ? Infinity : Math.abs(this.lanes.x(at) - x);
    const grip = grips
      ?.filter((at) => distance(at) <= GRIP)
      .sort((a, b) => distance(a) - distance(b))[0];
    return { x, time, lane, grip };
  },

  // The labels with a grip moved to a time. Moving a proposal's boundary accepts its two steps.
  drag({ lane, grip }, time) {
    const [{ steps, tags }, { fps, duration }] = [this.sheet.labels, this.sheet];
    if (lane === "tags") {
      const tag = tags.find(([at]) => at === grip);
      const others = tags.filter((one) => one !== tag);
      return { steps, tags: tagged(others, Math.round(time * 1e6) / 1e6, tag[1], 0.51 / fps) };
    }
    const sides = [grip - TINY, grip + TINY].map((at) => stepAt(this.proposals ?? [], at));
    // An accepted step that shrinks must give its time to the next, or its proposal would refill it.
    const isProposed = lane === "model" || (sides[0] !== sides[1] && stepAt(steps, time));
    const own = isProposed ? accepted(steps, sides.filter(Boolean)) : steps;
    return { steps: moved(own, grip, this.snap(time), 1 / fps, duration), tags };
  },

  describe({ x, time, lane, grip }) {
    if (!lane && this.doubts.some((at) => Math.abs(this.lanes.x(at) - x) <= GRIP)) {
      return [
        [this.proposals ? "The model may be wrong here." : "Something seems to change here."],
      ];
    }
    const item = lane && this.find({ lane, time: lane === "tags" ? grip : time });
    if (!item) return null;
    const at = (t) => timeText(t, { rate: 1 }, 2);
    const label = lane === "tags" ? item[1] : item[2];
    const when = lane === "tags" ? `at ${at(item[0])}` : `${at(item[0])} to ${at(item[1])}`;
    const whose =
      lane === "model" ? `, proposed with confidence ${Math.round(100 * item[3])}%` : "";
    return [
      [
        swatchOf(label),
        html("b", {}, label),
        html("span", { class: "small" }, `  ${when}${whose}`),
      ],
    ];
  },

  listen() {
    const [lanes, scroll] = [byId("lanes"), byId("scroll")];
    let pressed = null;
    lanes.onpointerdown = (event) => {
      if (event.button !== 0 || !this.sheet) return;
      [pressed, this.isPointing] = [this.locate(event), true];
      lanes.setPointerCapture(event.pointerId);
      const isTag = pressed.lane === "tags" && pressed.grip !== undefined;
      const place = { lane: pressed.lane, time: isTag ? pressed.grip : pressed.time };
      if (pressed.lane && this.find(place)) stage.pause();
      this.chosen = pressed.lane && this.find(place) ? place : null;
      stage.seek(place.time);
      showEditor();
      hideTip();
    };
    lanes.onpointermove = (event) => {
      if (!this.sheet) return;
      const here = this.locate(event);
      if (!pressed) {
        lanes.classList.toggle("grab", here.grip !== undefined);
        const lines = this.describe(here);
        return lines ? showTip(event.clientX, event.clientY - 60, lines) : hideTip();
      }
      pressed.hasMoved ||= Math.abs(here.x - pressed.x) > 2;
      if (!pressed.hasMoved) return;
      this.chosen = null;
      if (pressed.grip !== undefined) this.dragged = this.drag(pressed, here.time);
      stage.seek(this.dragged && pressed.lane !== "tags" ? this.snap(here.time) : here.time);
      if (this.dragged) this.draw();
    };
    lanes.onpointerup = lanes.onpointercancel = ({ type }) => {
      const { dragged } = this;
      [pressed, this.dragged, this.isPointing] = [null, null, false];
      if (dragged && type === "pointerup") this.change(dragged);
      this.refresh();
    };
    lanes.onpointerleave = hideTip;
    lanes.onwheel = (event) => {
      if (!this.sheet) return;
      event.preventDefault();
      const [{ from, to }, unit] = [this.view, event.deltaMode ? 30 : 1];
      const across = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
      if (Math.abs(across) >= Math.abs(event.deltaY))
        this.look(from + ((to - from) * across * unit) / 800, to - from);
      else this.zoom(2 ** ((event.deltaY * unit) / 300), this.locate(event).time);
    };
    scroll.onpointerdown = scroll.onpointermove = (event) => {
      if (!event.buttons || !this.sheet) return;
      scroll.setPointerCapture(event.pointerId);
      const [{ left, width }, length] = [
        scroll.getBoundingClientRect(),
        this.view.to - this.view.from,
      ];
      this.look((this.sheet.duration * (event.clientX - left)) / width - length / 2, length);
    };
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(byId("stage"));
    stage.onmove = () => this.followPlayhead();
  },
};
