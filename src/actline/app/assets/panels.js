// All that surrounds the timeline: the lists of recordings and steps, the model, and the forecast.

const STEP_KEYS = [..."123456789QWERTYUIOPDFGHJKLXCVB"];
const STATES = {
  empty: "",
  unread: "",
  tagged: "tagged",
  partial: "begun",
  labelled: "done",
  fault: "problem",
};
const isBegun = ({ state }) => ["tagged", "partial", "labelled"].includes(state);
const kbd = (key) => html("kbd", {}, key);
const seconds = (time) => timeText(time, { rate: 1 }, time < 10 ? 1 : 0);

// --- Recordings.

// As `suggest` ranks them, with those that have no label first. The rest keep the order of names.
function listRecordings() {
  const { recordings, order } = app.state;
  const ranks = new Map(order.map((id, rank) => [id, rank]));
  const place = ({ id, state }) =>
    (state === "fault" ? 3 : state === "empty" || state === "unread" ? 1 : 2) * 1e9 +
    (ranks.get(id) ?? 1e8);
  return [...recordings].sort((a, b) => place(a) - place(b));
}

function showRecordings() {
  const { recordings, order, ranking, unread } = app.state;
  const wanted = byId("find").value.trim().toLowerCase();
  const found = listRecordings().filter(({ id }) => id.toLowerCase().includes(wanted));
  const groups = [
    ["Begun", found.filter(isBegun).sort((a, b) => (a.id < b.id ? -1 : 1))],
    ["To do", found.filter((one) => !isBegun(one))],
  ];
  const row = ({ id, state }) => {
    const node = button(html("i"), () => editor.open(id), {
      class: state,
      title: id,
      "data-id": id,
    });
    return filled(node, {}, [html("span", {}, id), html("small", {}, STATES[state])]);
  };
  fill(
    byId("list"),
    found.map(({ id, state }) => [id, state]),
    () =>
      groups.flatMap(([title, own]) =>
        own.length
          ? [html("h4", {}, `${title} (${own.length.toLocaleString("en")})`), ...own.map(row)]
          : [],
      ),
  );
  const current = [...byId("list").children].find((node) => node.dataset.id === editor.id);
  const before = byId("list").querySelector("[aria-current]");
  if (before !== current) {
    before?.removeAttribute("aria-current");
    current?.setAttribute("aria-current", "true");
    if (byId("list").scrolledTo !== editor.id) current?.scrollIntoView({ block: "nearest" });
    byId("list").scrolledTo = editor.id;
  }
  byId("progress").textContent = recordings.length.toLocaleString("en");
  byId("ordered").title = ranking.problem ? plainly(ranking.problem) : "";
  byId("ordered").textContent =
    (unread && "Reading the labels…") ||
    (ranking.state === "running" && "Finding the most useful ones…") ||
    (order.length ? "The most useful come first." : "In order of name.");
}

// The most useful recording that has no label, or else one that has only some.
function openNext() {
  const others = listRecordings().filter(
    ({ id, state }) => id !== editor.id && !["labelled", "fault"].includes(state),
  );
  const next = others.find(({ id }) => !app.visited.has(id)) ?? others[0];
  app.visited.add(editor.id);
  if (next) editor.open(next.id);
  else toast("Every other recording is done.");
}

// --- Steps.

function showSteps() {
  const { steps, pause, swatches } = app.state;
  const row = (label, key, text = label) => {
    const press = ({ shiftKey }) =>
      editor.sheet && (shiftKey ? editor.startHere(label) : editor.press(label));
    const node = button(key ? kbd(key) : "", press, { class: "step", title: label });
    filled(node, {}, [swatchOf(label), html("span", {}, text)]);
    const rename = button("Rename", () => askName(label), {
      class: "rename",
      "aria-label": `Rename ${label}`,
    });
    return html("div", {}, node, ...(label === pause ? [] : [rename]));
  };
  fill(byId("steps"), swatches, () => [
    ...steps.map((label, index) => row(label, STEP_KEYS[index])),
    ...(steps.length ? [row(pause, "0", `${pause} (no step)`)] : []),
  ]);
}

function askName(label) {
  const input = html("input", { value: label, "aria-label": "The new name" });
  const run = async (name, body) => {
    if ([...editor.sheets.values()].some((sheet) => sheet.isDirty))
      return "A change is not saved yet.";
    app.isBusy = true;
    const { problem } = await call(name, body);
    if (!problem) editor.sheets.clear(); // what they could undo has the old name
    if (editor.sheet) await app.poll({ reopen: !problem });
    app.isBusy = false;
    return problem;
  };
  let warned = null;
  const rename = () => {
    const name = input.value.trim().replace(/\s+/g, " ");
    if (name === label) return null;
    if (name in DATA.timelines.labels && warned !== name) {
      warned = name;
      return `There is a step “${name}” already. Press Rename again to make the two one, for good.`;
    }
    return run("rename-step", { old: label, new: name });
  };
  showDialog(
    `Rename “${label}”`,
    [input, small("It is renamed in every recording.")],
    [
      ["Rename", rename],
      ["Remove the step", () => run("remove-step", { step: label })],
    ],
  );
  input.select();
}

// --- The recording on show.

function advise() {
  const [{ steps, recordings, rounds, training }, { sheet }] = [app.state, editor];
  const nBegun = recordings.filter(isBegun).length;
  if (!steps.length)
    return "Begin by naming the steps of your work, on the right. You can add more later.";
  if (document.activeElement === byId("new-step")) {
    return "Name the other steps too. When you have them all, press Enter once more.";
  }
  if (!sheet) return "Choose a recording on the left.";
  const { steps: own, tags } = sheet.labels;
  if (!gapsIn(own, 0, sheet.duration).length) {
    const how = "Drag a boundary to move it, or click a step and press a key to relabel it.";
    return sheet.source
      ? `These labels come from ${sheet.source}, which is never changed: your corrections are saved beside it. ${how}`
      : `This recording is done. ${how} Then do the next, or train.`;
  }
  if (editor.nOpenProposals) {
    return "Accept the hatched steps, or correct one: drag its edge, or click it and press a key. Shift and a key adds a missing step.";
  }
  if (!own.length && !tags.length)
    return "Play the recording, and press each step's key once, at any moment during that step.";
  if (training?.state === "running")
    return "The model is training. You can go on labelling meanwhile.";
  if (nBegun < 2 && recordings.length > 1 && !rounds.length)
    return "Tag every step, each time that it happens. Then go on to the next recording.";
  return "Tag every step, each time that it happens. Then press Train, or do another recording first.";
}

function showEditor() {
  const { sheet, chosen } = editor;
  byId("name").textContent = byId("name").title = editor.id ?? "";
  byId("coach").textContent = advise();
  byId("model-buttons").hidden = !app.state.model;
  const nOpen = sheet ? editor.nOpenProposals : 0;
  const enabled = {
    undo: sheet?.past.length,
    redo: sheet?.future.length,
    accept: nOpen || chosen?.lane === "model",
    "accept-all": nOpen,
    doubt: sheet && editor.doubts.length,
    split: sheet?.labels.steps.length,
    merge: sheet?.labels.steps.length,
    remove: sheet?.labels.steps.length || sheet?.labels.tags.length,
  };
  for (const [name, is] of Object.entries(enabled)) byId(`do-${name}`).disabled = !is;
  showSaving();
  if (sheet) showPlayhead();
  if (byId("list").scrolledTo !== editor.id) showRecordings();
}

function showPlayhead() {
  const [{ sheet }, { time, isPlaying }] = [editor, stage];
  const clock = (t) =>
    `${timeText(Math.floor(t), { rate: 1 }, 0).replace(/^(\d+) s$/, (_, s) => `0:${s.padStart(2, "0")}`)}.${(t % 1).toFixed(3).slice(2, 4)}`;
  byId("clock").textContent = `${clock(time)} / ${clock(sheet.duration)}`;
  byId("do-play").firstChild.textContent = isPlaying ? "Pause " : "Play ";
  const { lane, item } = editor.target("tags", "yours");
  byId("steps-hint").textContent = !app.state.steps.length
    ? "Type a name and press Enter, for each step."
    : item
      ? `A key relabels this ${lane === "tags" ? "tag" : "step"}. With Shift, it starts a step here.`
      : "A key tags this moment. With Shift, it starts a step here.";
  const [own, proposed] = [stepAt(sheet.labels.steps, time), stepAt(editor.proposals ?? [], time)];
  const tag = sheet.labels.tags.findLast(
    ([at]) =>
      at - 0.51 / sheet.fps <= time &&
      time - at < (isPlaying ? 0.6 * stage.speed : 0.51 / sheet.fps),
  );
  const [label, whose] = own
    ? [own[2], ""]
    : tag
      ? [tag[1], "tagged"]
      : [proposed?.[2], "proposed"];
  byId("now").hidden = label === undefined;
  if (label !== undefined) {
    fill(byId("now"), [labelOf(label), whose], () => [
      swatchOf(label),
      label,
      ...(whose ? [html("span", { class: "small" }, whose)] : []),
    ]);
  }
  forecaster.update();
}

function showSaving() {
  const sheets = [...editor.sheets.values()];
  const failed = sheets.find((sheet) => sheet.failure);
  const isUsed = sheets.some((sheet) => sheet.nSaves);
  byId("saved").className = failed ? "bad" : "";
  byId("saved").textContent = failed
    ? "Not saved"
    : sheets.some((sheet) => sheet.isDirty)
      ? "Saving…"
      : isUsed
        ? "Saved"
        : "";
  if (!failed || failed.failure.isGone) return showBanner("saving", null);
  const drop = () => {
    editor.sheets.delete(failed.id);
    editor.open(failed.id, { again: true });
  };
  const overwrite = async () => {
    const { result } = await call("open", { name: failed.id });
    failed.version = result?.version ?? failed.version;
    failed.save();
  };
  const buttons = failed.failure.conflict
    ? [button("Load those labels", drop), button("Keep mine instead", overwrite)]
    : [button("Try again", () => failed.save()), button("Drop the change", drop)];
  showBanner("saving", `Your last change is not saved. ${failed.failure.problem}`, {
    isBad: true,
    buttons,
  });
}

// --- The model.

function nameTask(task) {
  if (/^Extracting/.test(task)) return "Watching the videos";
  if (/^fold/.test(task)) return "Training a model to test";
  if (/^Scoring/.test(task)) return "Testing it";
  return /^all/.test(task) ? "Training on all your labels" : task;
}

function showModel() {
  const { training, rounds, recordings, model, writable } = app.state;
  const isRunning = training?.state === "running";
  byId("cancel").hidden = !isRunning;
  byId("train").hidden = isRunning;
  byId("train").textContent = rounds.length ? "Train again" : "Train";
  byId("train").disabled = !writable || !recordings.some(isBegun);
  fill(byId("training"), [training, byId("train").disabled, rounds.length], () => {
    if (isRunning) {
      return [
        html("p", {}, `${nameTask(training.task)}…`),
        html("progress", training.share === null ? {} : { value: training.share }),
      ];
    }
    if (training?.state === "failed")
      return [html("p", { class: "bad" }, `Training failed. ${plainly(training.problem)}`)];
    if (training?.state === "cancelled") return [small("Training was cancelled.")];
    if (rounds.length) return [];
    return [
      small(
        byId("train").disabled
          ? "Label a recording or two, and a model can learn to fill in the rest."
          : "It learns from your labels, and fills in the other recordings.",
      ),
    ];
  });
  const notices = training?.state === "done" ? training.notices : [];
  fill(byId("rounds"), [rounds, notices], () => {
    if (!rounds.length) return [];
    const fold = (title, ...content) => html("details", {}, html("summary", {}, title), ...content);
    const run = model.includes(" ") ? `"${model}"` : model;
    return [
      ...rounds.slice(-6).map(showRound),
      small(explainScore(rounds.at(-1)), explainChangeOfTest(rounds)),
      fold(
        "Use this model",
        small("It is an ordinary run, which every command takes:"),
        html("code", {}, `actline segment ${run} VIDEO`),
        ...Object.entries(rounds.at(-1).renamed).map(([old, now]) =>
          small(`This model still says “${old}” for “${now}”. The next one won't.`),
        ),
      ),
      ...(notices.length
        ? [
            fold(
              `${plural(notices.length, "note")} from training`,
              ...notices.map((text) => small(plainly(text))),
            ),
          ]
        : []),
    ];
  });
}

function showRound(round) {
  const { number, score, measure, baseline, recordings } = round;
  const name = html("span", {}, `Round ${number}`);
  const tip = `Trained on ${plural(recordings, "recording")}. ${explainScore(round)}`;
  if (score === null)
    return html(
      "div",
      { class: "round", title: tip },
      name,
      html("span", { class: "small" }, "no score yet"),
    );
  const marks = [html("i", { class: "value", style: `width:${score}%` })];
  if (baseline !== null) marks.push(html("i", { class: "baseline", style: `left:${baseline}%` }));
  const gauge = html("div", { class: "gauge" }, ...marks);
  const figure = html("b", {}, `${Math.round(score)}%`, html("small", {}, ` of ${measure}`));
  return html("div", { class: "round", title: tip }, name, gauge, figure);
}

function explainScore({ score, measure, baseline, scored: heldOut }) {
  if (score === null)
    return "A score needs a labelled recording that the model is not trained on. Label another, and train again.";
  const what = measure === "tags" ? "your tags" : "the time";
  const line = baseline === null ? "" : " Always guessing the commonest step would reach the line.";
  const where =
    heldOut.length > 2 ? plural(heldOut.length, "recording") : heldOut.join(" and ") || "a stretch";
  return `The share of ${what} that it got right in ${where}, kept out of training.${line}`;
}

// A score that falls because the test has changed would otherwise pass for a worse model.
function explainChangeOfTest(rounds) {
  const [before, last] = rounds.slice(-2);
  if (!last || before.score === null || last.score === null) return "";
  const test = ({ measure, scored }) => JSON.stringify([measure, scored]);
  if (test(before) === test(last)) return "";
  return ` Round ${before.number} had another test, so the two scores can't be compared.`;
}

// --- The forecast at the playhead. One is asked for at a time, and always the latest.

const forecaster = {
  shown: null,

  async update() {
    const [{ forecaster: training, model }, { sheet }] = [app.state, editor];
    byId("forecast-panel").hidden = !model;
    const say = (text) => fill(byId("forecast"), text, () => [text]);
    if (!model || this.isAsking) return;
    if (training.state === "failed")
      return say(`There is no forecast yet. ${plainly(training.problem)}`);
    if (training.state !== "done") return say("Still learning the order of your steps…");
    if (!sheet || !editor.said) return say("");
    const [name, at] = [sheet.id, Math.min((stage.frame + 1) / sheet.fps, sheet.duration)];
    // Every recording opens at its first frame, from which a model can only guess.
    if (!stage.frame) {
      this.shown = null;
      return say("Play a little of the recording first.");
    }
    const key = JSON.stringify([model, name, at, app.state.swatches]);
    if (key === this.shown) return;
    [this.isAsking, this.shown] = [true, key];
    const started = performance.now();
    const { result: job, problem } = await call("forecast", {
      name,
      at,
      horizon: Math.min(sheet.duration, 60),
    });
    if (name !== editor.id) say("");
    else if (job?.result) fill(byId("forecast"), key, () => this.describe(job.result));
    else
      say(at < 1 ? "Play a little of the recording first." : plainly(problem ?? job.problem ?? ""));
    await sleep(Math.max(performance.now() - started, 200)); // which leaves the video a processor
    this.isAsking = false;
    this.update();
  },

  describe({ next, step_remaining: left, remaining, so_far: soFar }) {
    const line = (...parts) => html("div", {}, ...parts);
    const named = (label) =>
      label in DATA.timelines.labels ? [swatchOf(label), html("b", {}, label)] : [label];
    const lines = soFar.map(({ label }) =>
      line(
        "Now",
        ...named(app.rename(label)),
        html("span", {}, left ? `${seconds(left.p50)} more` : ""),
      ),
    );
    const likely = (next ?? []).filter(({ probability }) => probability >= 0.05).slice(0, 3);
    likely.forEach(({ label, probability }, i) => {
      lines.push(
        line(
          i ? "or" : "Next",
          ...named(app.rename(label)),
          html("span", {}, `${Math.round(100 * probability)}%`),
        ),
      );
    });
    if (remaining)
      lines.push(
        line(
          "All done in",
          html("span", {}, `${seconds(remaining.p10)} to ${seconds(remaining.p90)}`),
        ),
      );
    return lines;
  },
};

// --- Settings, which are those of actline.toml that a person may need before anything works.

function askSettings() {
  const { settings, filmed, rounds } = app.state ?? { settings: {}, rounds: [] };
  const field = (title, input, help) =>
    html("label", {}, html("b", {}, title), input, html("span", { class: "small" }, help));
  const choices = new Map([
    ["", "Thorough: an image model"],
    ["builtin", "Quick: colour and motion"],
  ]);
  if (settings.extractor && !choices.has(settings.extractor))
    choices.set(settings.extractor, settings.extractor);
  const extractor = html(
    "select",
    {},
    ...[...choices].map(([value, text]) => html("option", { value }, text)),
  );
  extractor.value = settings.extractor ?? "";
  const fps = html("input", { type: "number", min: 0, step: "any", value: settings.fps ?? "" });
  const track = html("input", { value: (settings.track ?? []).join(", ") });
  const afresh = html("input", { type: "checkbox" });
  afresh.checked = app.afresh;
  const read = () => ({
    extractor: extractor.value || null,
    fps: Number(fps.value) || null,
    track: track.value.trim() ? track.value.split(",").map((name) => name.trim()) : null,
  });
  const before = read();
  const save = async () => {
    app.afresh = afresh.checked;
    const changed = Object.entries(read()).filter(
      ([name, value]) => String(value) !== String(before[name]),
    );
    if (!changed.length) return null;
    const { problem } = await call("settings", { changes: Object.fromEntries(changed) });
    if (!problem) await app.poll({ reopen: true });
    return problem?.replace(" You can set that under Settings.", "");
  };
  showDialog(
    "Settings",
    [
      ...(filmed
        ? [
            field(
              "How the model sees videos",
              extractor,
              "The image model is downloaded once, and is slower. The quick way needs no download, and suits a camera that stays still.",
            ),
          ]
        : []),
      field(
        "Frames a second",
        fps,
        "Only for files that count frames or rows, and don't say how fast they come.",
      ),
      field(
        "Tier or subject",
        track,
        "Only for files from ELAN, BORIS and the like that have several.",
      ),
      ...(rounds.length
        ? [
            html(
              "label",
              { class: "tick" },
              afresh,
              "Train the next model from the beginning, not from the last one",
            ),
          ]
        : []),
    ],
    [["Save", save]],
  );
}
