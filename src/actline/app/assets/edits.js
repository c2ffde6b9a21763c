// A recording's labels, the changes that can be made to them, and their saving.
//
// A step is [start, end, label] and a tag is [time, label]. Both are kept in order of time. No list
// is ever changed in place, so that undoing needs only the old one.

const TINY = 1e-4; // times that differ by less are one time

// The index of the first step that ends after a time.
function indexAfter(steps, time) {
  let [low, high] = [0, steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (steps[middle][1] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function stepAt(steps, time) {
  const step = steps[indexAfter(steps, time)];
  return step && step[0] <= time ? step : null;
}

// The stretches between two times that have no label.
function gapsIn(steps, start, end) {
  const gaps = [];
  for (let i = indexAfter(steps, start), at = start; at < end - TINY; i++) {
    const [next, after] = steps[i] ?? [end, end];
    if (Math.min(next, end) - at > TINY) gaps.push([at, Math.min(next, end)]);
    at = after;
  }
  return gaps;
}

// Gives a stretch a label, or with null takes its labels away.
function painted(steps, start, end, label) {
  const first = indexAfter(steps, start);
  let last = first;
  while (last < steps.length && steps[last][0] < end) last++;
  const touched = steps.slice(first, last);
  const pieces = [
    ...touched.slice(0, 1).map(([from, , own]) => [from, start, own]),
    [start, end, label],
    ...touched.slice(-1).map(([, to, own]) => [end, to, own]),
  ];
  const kept = pieces.filter(([from, to, own]) => own !== null && to - from > TINY);
  return [...steps.slice(0, first), ...kept, ...steps.slice(last)];
}

// As `painted`, and a neighbour of the same name becomes one step with it. A step that is painted
// with its own name is only split, which is how a repetition is marked.
function relabelled(steps, start, end, label) {
  if (stepAt(steps, start)?.[2] === label) return painted(steps, start, end, label);
  const [before, after] = [stepAt(steps, start - TINY), stepAt(steps, end + TINY)];
  const [from, to] = [
    before?.[2] === label ? before[0] : start,
    after?.[2] === label ? after[1] : end,
  ];
  return painted(steps, from, to, label);
}

// Takes proposals wherever the person has said nothing. A step of theirs that one continues grows.
function accepted(steps, proposals) {
  const fresh = proposals.flatMap(([start, end, label]) =>
    gapsIn(steps, start, end).map((gap) => [...gap, label]),
  );
  const [isFresh, joined] = [new Set(fresh), []];
  let wasFresh = false;
  for (const step of [...steps, ...fresh].sort((a, b) => a[0] - b[0])) {
    const last = joined.at(-1);
    const continues = last?.[2] === step[2] && step[0] - last[1] < TINY;
    if (continues && wasFresh !== isFresh.has(step))
      joined.push([joined.pop()[0], step[1], step[2]]);
    else joined.push(step);
    wasFresh = isFresh.has(step);
  }
  return joined;
}

// Moves the boundary at one time to another. No step gets shorter than `least`.
function moved(steps, from, to, least, duration) {
  const isHere = (time) => Math.abs(time - from) < TINY;
  const at = indexAfter(steps, from + TINY);
  const [before, after] = [steps[at - 1], steps[at]];
  const [ends, starts] = [before && isHere(before[1]), after && isHere(after[0])];
  const earliest = ends ? Math.min(before[0] + least, from) : (before?.[1] ?? 0);
  const latest = starts ? Math.max(after[1] - least, from) : (after?.[0] ?? duration);
  const [time, changed] = [Math.min(Math.max(to, earliest), latest), [...steps]];
  if (ends) changed[at - 1] = [before[0], time, before[2]];
  if (starts) changed[at] = [time, after[1], after[2]];
  return changed;
}

// A tag takes the place of any other within `near` of it.
function tagged(tags, time, label, near) {
  const others = tags.filter(([at]) => Math.abs(at - time) >= near);
  return [...others, [time, label]].sort((a, b) => a[0] - b[0]);
}

// One recording's labels. Each change is sent at once, with the version that it was made to.
class Sheet {
  constructor(id, opened, onchange) {
    const { steps, tags, ...facts } = opened;
    Object.assign(this, facts, { id, onchange, labels: { steps, tags }, past: [], future: [] });
    this.saved = this.labels;
    this.failure = null;
    this.nSaves = 0; // begun and ended, so that an answer from before one can be told from news
  }

  get isDirty() {
    return this.saved !== this.labels;
  }

  change({ steps = this.labels.steps, tags = this.labels.tags }) {
    this.past.push(this.labels);
    this.future = [];
    // A tag says nothing new inside a step of its own name.
    this.set({ steps, tags: tags.filter(([time, label]) => stepAt(steps, time)?.[2] !== label) });
  }

  travel(from, to) {
    if (!from.length) return;
    to.push(this.labels);
    this.set(from.pop());
  }

  set(labels) {
    this.labels = labels;
    this.onchange(this);
    this.save();
  }

  async save() {
    if (this.isSaving) return;
    this.isSaving = true;
    this.failure = null;
    while (this.isDirty && !this.failure) {
      const { id: name, version, duration, labels } = this;
      this.nSaves++;
      const answer = await call("save", { name, version, duration, ...labels });
      this.nSaves++;
      if (answer.problem) this.failure = answer;
      else [this.version, this.saved] = [answer.result, labels];
    }
    this.isSaving = false;
    this.onchange(this);
  }
}
