// Starts the page, keeps it in step with the folder, and gives each key its work.

const changeSpeed = (by) => stage.setSpeed(SPEEDS[SPEEDS.indexOf(stage.speed) + by] ?? stage.speed);

// Each has its keys, what it does in words, and perhaps a button: [its row, its name, its text].
const COMMANDS = [
  {
    keys: ["Space"],
    does: "Play or pause",
    run: () => (stage.isPlaying ? stage.pause() : stage.play()),
    button: ["play", "play", "Play"],
  },
  {
    keys: ["←"],
    does: "One frame back",
    run: () => editor.stepFrames(-1),
    button: ["play", "back", ""],
  },
  {
    keys: ["→"],
    does: "One frame on",
    run: () => editor.stepFrames(1),
    button: ["play", "on", ""],
  },
  { keys: ["Shift ←"], does: "One second back", run: () => editor.go(stage.time - 1) },
  { keys: ["Shift →"], does: "One second on", run: () => editor.go(stage.time + 1) },
  { keys: [","], does: "To the previous boundary or tag", run: () => editor.goToBoundary(false) },
  { keys: ["."], does: "To the next boundary or tag", run: () => editor.goToBoundary(true) },
  { keys: ["Home"], does: "To the start", run: () => editor.go(0) },
  { keys: ["↑"], does: "Faster", run: () => changeSpeed(1) },
  { keys: ["↓"], does: "Slower", run: () => changeSpeed(-1) },
  {
    keys: ["-"],
    does: "Zoom out, as the wheel does",
    run: () => editor.zoom(2),
    button: ["view", "out", ""],
  },
  {
    keys: ["+", "="],
    does: "Zoom in",
    run: () => editor.zoom(0.5),
    button: ["view", "in", ""],
  },
  {
    keys: ["S"],
    does: "Split the step at the playhead",
    run: () => editor.split(),
    button: ["edit", "split", "Split"],
  },
  {
    keys: ["M"],
    does: "Merge the next step into this one",
    run: () => editor.merge(),
    button: ["edit", "merge", "Merge"],
  },
  {
    keys: ["Del", "Backspace"],
    does: "Delete the tag or step",
    run: () => editor.remove(),
    button: ["edit", "remove", "Delete"],
  },
  {
    keys: ["N"],
    does: "To the next doubtful moment (▼)",
    run: () => editor.goToDoubt(),
    button: ["edit", "doubt", "Next doubt"],
  },
  {
    keys: ["Z", "Ctrl Z"],
    does: "Undo",
    run: () => editor.travel(true),
    button: ["view", "undo", "Undo"],
  },
  {
    keys: ["Shift Z", "Ctrl Shift Z", "Ctrl Y"],
    does: "Redo",
    run: () => editor.travel(false),
    button: ["view", "redo", "Redo"],
  },
  {
    keys: ["A"],
    does: "Accept this proposal, and go to the next",
    run: () => editor.accept(),
    button: ["model", "accept", "Accept"],
  },
  {
    keys: ["Shift A"],
    does: "Accept all the proposals that are left",
    run: () => editor.acceptAll(),
    button: ["model", "accept-all", "Accept all"],
  },
  { keys: ["Esc"], does: "Let go of what you clicked", run: () => editor.go(stage.time) },
  {
    keys: ["Enter"],
    does: "Open the next recording to label",
    run: openNext,
    button: ["next", "next", "Next recording"],
    isGeneral: true,
  },
  { keys: ["?"], does: "Show these keys", run: showKeys, isGeneral: true },
];
const KEY_NAMES = {
  " ": "Space",
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Delete: "Del",
  Escape: "Esc",
};

function showKeys() {
  const steps = [
    ["1 2 3 …", "Tag this moment, or relabel"],
    ["Shift 1 2 3 …", "Start that step at this frame"],
    ["0", "The key for a pause, which is no step"],
  ];
  const rows = [...steps, ...COMMANDS.map(({ keys, does }) => [keys[0], does])];
  const lines = rows.map(([key, does]) => html("div", {}, html("span", {}, kbd(key)), does));
  showDialog("Keys", [html("div", { id: "keys" }, ...lines)]);
}

function handleKey(event) {
  const { target, shiftKey, altKey } = event;
  if (target.matches("input") && event.key === "Escape") target.blur();
  if (target === byId("new-step") && !target.value && event.key === " ") {
    event.preventDefault(); // no name begins with a space, so this is someone who wants to play
    target.blur();
    return editor.sheet && stage.play();
  }
  if (byId("dialog").open || altKey || !app.state || target.matches("input, select")) return;
  // Someone who has come to a button with Tab presses it with these.
  if ([" ", "Enter"].includes(event.key) && target.matches("button, a, summary")) return;
  const plain =
    KEY_NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const control = event.ctrlKey || event.metaKey ? "Ctrl " : "";
  const find = (name) => COMMANDS.find(({ keys }) => keys.includes(name));
  // Digits go by their place, since Shift and some keyboards put other signs there.
  const key = /^Digit\d$/.test(event.code) ? event.code.at(-1) : plain;
  const label = key === "0" ? app.state.pause : app.state.steps[STEP_KEYS.indexOf(key)];
  const command = (shiftKey && find(`${control}Shift ${plain}`)) || find(control + plain);
  if (label !== undefined && !control) {
    if (editor.sheet && !event.repeat) shiftKey ? editor.startHere(label) : editor.press(label);
  } else if (command) {
    if (editor.sheet || command.isGeneral) command.run();
  } else return;
  event.preventDefault();
}

const app = {
  state: null,
  visited: new Set(),
  afresh: false,
  isBusy: false,
  nPolls: 0,

  // The name today of a step that the last model knows.
  rename(label) {
    const renamed = this.state.rounds.at(-1)?.renamed ?? {};
    return Object.hasOwn(renamed, label) ? renamed[label] : label;
  },

  pollSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.poll(), 150);
  },

  async poll({ reopen = false } = {}) {
    clearTimeout(this.timer);
    const [turn, { sheet }] = [++this.nPolls, editor];
    const nSaves = sheet?.nSaves;
    const { result: state, problem, isGone } = await call("state");
    if (turn !== this.nPolls && !reopen) return;
    const wait = state?.unread ? 20 : state?.training?.state === "running" ? 300 : 1500;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.poll(), document.hidden ? 5000 : wait);
    showBanner("folder", isGone ? null : problem, { isBad: true });
    if (!state) return;
    const entry = state.recordings.find(({ id }) => id === editor.id);
    const isSettled =
      sheet &&
      sheet === editor.sheet &&
      !sheet.isDirty &&
      sheet.nSaves === nSaves &&
      !editor.dragged;
    const isNews =
      isSettled && entry && entry.state !== "unread" && entry.version !== sheet.version;
    if (isNews && !reopen && !this.isBusy)
      toast("These labels were changed in another tab or program.");
    this.show(state);
    for (const one of editor.sheets.values()) if (one.failure?.isGone) one.save();
    if (entry && (reopen || isNews)) await editor.open(editor.id, { again: true });
  },

  show(state) {
    const before = this.state;
    const differs = (pick) =>
      !before || JSON.stringify(pick(before)) !== JSON.stringify(pick(state));
    this.state = state;
    // A label that another tab has just renamed is drawn grey until its recording is read again.
    const known = Object.assign(
      Object.create(null),
      Object.fromEntries(state.swatches.map((s) => [s.name, s])),
    );
    const get = (labels, name) => labels[name] ?? { name, fill: "#b4bcc8", ink: INK };
    DATA.timelines = { labels: new Proxy(known, { get }) };
    this.showFolder();
    showRecordings();
    showSteps();
    showModel();
    if (differs((s) => [s.swatches, s.rounds])) {
      editor.translate();
      editor.refresh();
    }
    if (editor.sheet && differs((s) => [s.model, s.ranking.state])) editor.propose();
    if (before && differs((s) => s.model) && state.training?.state === "done") {
      toast(
        `Round ${state.rounds.at(-1).number} is trained. Its proposals appear under your labels.`,
      );
    }
    if (
      !state.recordings.some(({ id }) => id === editor.id) &&
      state.recordings.length &&
      !editor.sheet?.isDirty
    ) {
      const wanted = state.recordings.find(
        ({ id }) => `#${encodeURIComponent(id)}` === location.hash,
      );
      editor.open((wanted ?? listRecordings()[0]).id);
      if (!state.steps.length && !state.unread) byId("new-step").focus();
    }
    showEditor();
  },

  showFolder() {
    const { recordings, loose, writable, faults, model } = this.state;
    const gather = async () => {
      const { problem } = await call("gather");
      if (problem) toast(problem);
      this.poll();
    };
    const videos = plural(loose, "video");
    byId("work").hidden = !recordings.length;
    byId("welcome").hidden = recordings.length > 0;
    fill(byId("welcome"), loose, () =>
      loose
        ? [
            html("h2", {}, `${videos} to label`),
            html(
              "p",
              {},
              `actline keeps your videos in a folder named “videos” inside “${DATA.name}”, with your labels and models beside it. The videos themselves are never changed.`,
            ),
            button("Move them there and begin", gather, { class: "main" }),
          ]
        : [
            html("h2", {}, "There are no recordings here yet"),
            html(
              "p",
              {},
              `Copy your videos into ${DATA.folder}, and they will appear on this page. Files from sensors or pose trackers go into a folder named “features” inside it.`,
            ),
          ],
    );
    const stray = `${videos} in this folder ${loose === 1 ? "is" : "are"} not in “videos”, and so not listed.`;
    showBanner("loose", loose && recordings.length ? stray : null, {
      buttons: [button("Move there", gather)],
    });
    const readOnly =
      "This folder is read-only, so you can look but not label. Allow changes to it, or open a copy.";
    showBanner("writable", writable ? null : readOnly);
    showBanner("faults", faults.length ? plainly(faults[0]) : null);
    const hasSteps = recordings.some(({ state }) => state === "labelled" || state === "partial");
    for (const [kind, isReady] of Object.entries({
      report: model,
      stats: hasSteps,
      check: hasSteps,
    })) {
      if (isReady) byId(kind).href = addressOf(`/pages/${kind}`);
      else byId(kind).removeAttribute("href");
    }
  },

  start() {
    for (const { keys, does, run, button: own, isGeneral } of COMMANDS.filter(
      ({ button }) => button,
    )) {
      const [row, name, text] = own;
      const node = button(text && `${text} `, () => (editor.sheet || isGeneral) && run(), {
        id: `do-${name}`,
        title: does,
      });
      byId(`${row}-buttons`).append(
        filled(node, text ? {} : { "aria-label": does }, [kbd(keys[0].replace("Shift ", "⇧"))]),
      );
    }
    byId("speed").append(...SPEEDS.map((speed) => html("option", { value: speed }, `${speed}×`)));
    byId("speed").onchange = ({ target }) => (stage.setSpeed(Number(target.value)), target.blur());
    stage.setSpeed(1);
    byId("video").onclick = COMMANDS[0].run;
    byId("new-step").onfocus = byId("new-step").onblur = () => this.state && showEditor();
    for (const link of document.querySelectorAll("#top a")) {
      const needs =
        link.id === "report" ? "a trained model" : "a recording with steps, not only tags";
      link.onclick = () => void (link.href || toast(`${link.textContent} needs ${needs}.`));
    }
    byId("find").oninput = showRecordings;
    byId("find").onkeydown = (event) => {
      const first = byId("list").querySelector("button");
      if (event.key !== "Enter" || !first) return;
      event.stopPropagation(); // elsewhere, Enter opens the next recording
      first.click();
      event.target.blur();
    };
    byId("show-keys").onclick = showKeys;
    byId("show-settings").onclick = askSettings;
    byId("add").onsubmit = async (event) => {
      event.preventDefault();
      const input = byId("new-step");
      const name = input.value;
      if (!name.trim()) return input.blur();
      input.value = "";
      // In turn, so that the steps keep the order in which they were typed.
      this.adding = Promise.resolve(this.adding).then(() => call("add-steps", { names: [name] }));
      const { problem } = await this.adding;
      if (problem) toast(problem);
      this.poll();
    };
    byId("train").onclick = async () => {
      while ([...editor.sheets.values()].some((sheet) => sheet.isSaving)) await sleep(30);
      const { problem } = await call("train", { afresh: this.afresh });
      if (problem) toast(problem);
      else this.afresh = false;
      this.poll();
    };
    // It takes the place of Train, where the second click of a double one would land.
    byId("cancel").onclick = ({ detail }) => detail < 2 && call("cancel").then(() => this.poll());
    // A button that the pointer has pressed gives the keys back, or Space would press it again.
    addEventListener("click", ({ target, detail }) => {
      if (detail && !byId("dialog").open) target.closest("button, a, summary")?.blur();
    });
    byId("dialog").onclose = () => document.activeElement.blur();
    addEventListener("keydown", handleKey);
    addEventListener("focus", () => this.poll());
    addEventListener("beforeunload", (event) => {
      if ([...editor.sheets.values()].some((sheet) => sheet.isDirty)) event.preventDefault();
    });
    editor.listen();
    this.poll();
  },
};

app.start();
