// The video, or a recording's signals, and the clock that runs with either.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8];

const stage = {
  video: byId("video"),
  sheet: null,
  time: 0,
  speed: 1,
  isPlaying: false,
  hasVideo: false, // whether one is loaded, and keeps the time
  outline: null, // of the signals
  onmove: () => {},

  // Frames are counted from 0, and the playhead rests in the middle of one.
  get frame() {
    return Math.floor(this.time * this.sheet.fps + 1e-6);
  },

  clear() {
    this.pause();
    Object.assign(this, { sheet: null, time: 0, hasVideo: false, outline: null });
    this.video.hidden = byId("signals").hidden = byId("now").hidden = true;
    if (this.video.hasAttribute("src")) {
      this.video.removeAttribute("src");
      this.video.load();
    }
  },

  say(text, ...more) {
    byId("waiting").hidden = !text;
    byId("waiting").replaceChildren(html("p", {}, text ?? ""), ...more);
  },

  show(sheet) {
    this.sheet = sheet;
    this.say(null);
    byId("signals").hidden = sheet.filmed;
    if (sheet.filmed) this.load(sheet, false);
  },

  async load(sheet, mustCopy) {
    const isWanted = () => this.sheet?.id === sheet.id;
    const job = await follow(
      "prepare",
      { name: sheet.id, must_copy: mustCopy },
      isWanted,
      ({ share }) => {
        const bar = html("progress", share === null ? {} : { value: share });
        this.say("Making a copy that your browser can play. This happens once.", bar);
      },
    );
    if (job.state === "failed") this.say(job.problem);
    if (job.state !== "done") return;
    const refuse = () => {
      this.hasVideo = false;
      if (!isWanted() || !this.video.hasAttribute("src")) return;
      if (mustCopy) this.say("This browser can't play the video. Try another browser.");
      else this.load(sheet, true);
    };
    this.video.onerror = refuse;
    this.video.onloadedmetadata = () => {
      if (!this.video.videoWidth) return refuse(); // it knows only the sound's format
      [this.hasVideo, this.video.hidden] = [true, false];
      this.say(null);
      this.setSpeed(this.speed);
      this.seek(this.time);
    };
    this.video.src = addressOf("/video", { id: sheet.id, copy: mustCopy });
  },

  seek(time) {
    const { fps, duration } = this.sheet;
    const last = Math.max(Math.round(duration * fps) - 1, 0);
    const frame = Math.min(Math.max(Math.floor(time * fps + 1e-3), 0), last);
    this.time = Math.min((frame + 0.5) / fps, duration - TINY);
    if (this.hasVideo) this.video.currentTime = this.time;
    this.onmove();
  },

  setSpeed(speed) {
    byId("speed").value = this.video.playbackRate = this.speed = speed;
  },

  play() {
    if (this.sheet.filmed && !this.hasVideo) return;
    if (this.time > this.sheet.duration - 1.5 / this.sheet.fps) this.seek(0);
    this.isPlaying = true;
    if (this.hasVideo) this.video.play().catch(() => {}); // which a quick pause interrupts
    let before = performance.now();
    const tick = () => {
      const now = performance.now();
      const time = this.hasVideo
        ? this.video.currentTime
        : this.time + (this.speed * (now - before)) / 1000;
      [before, this.time] = [now, Math.min(time, this.sheet.duration - TINY)];
      if (time >= this.sheet.duration || (this.hasVideo && this.video.paused)) return this.pause();
      this.onmove();
      this.ticker = requestAnimationFrame(tick);
    };
    this.ticker = requestAnimationFrame(tick);
  },

  pause() {
    if (!this.isPlaying) return;
    this.isPlaying = false;
    cancelAnimationFrame(this.ticker);
    this.video.pause();
    this.seek(this.time);
  },

  // Fetches the signals of the stretch on show. Until they come, the last ones are drawn.
  async followView(view, place) {
    const { sheet } = this;
    this.wanted = {
      name: sheet.id,
      start: view.from / sheet.duration,
      end: view.to / sheet.duration,
    };
    this.place = place;
    this.drawSignals();
    if (this.isFetching) return;
    this.isFetching = true;
    while (this.sheet && JSON.stringify(this.wanted) !== this.outline?.of) {
      const wanted = this.wanted;
      const { result, problem } = await call("signals", wanted);
      if (wanted.name !== this.sheet?.id) {
        if (wanted === this.wanted) break;
        continue;
      }
      this.outline = { ...result, of: JSON.stringify(wanted) };
      this.say(problem);
    }
    this.isFetching = false;
    this.drawSignals();
  },

  // `place` gives a time's distance from the window's left, so that signals line up with steps.
  drawSignals() {
    if (!this.outline?.signals) return;
    const [canvas, { start, end, signals }] = [byId("signals"), this.outline];
    const { left, width, height } = canvas.getBoundingClientRect();
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const [pen, row] = [canvas.getContext("2d"), (height - 16) / signals.length];
    const x = (share) => this.place(share * this.sheet.duration) - left;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${FONT}`;
    signals.forEach(({ name, least, most }, index) => {
      const y = (value) => 8 + row * (index + 0.9 - 0.008 * value);
      pen.beginPath();
      least.forEach((low, bin) => {
        const at = x(start + ((end - start) * (bin + 0.5)) / least.length);
        pen.lineTo(at, y(low));
        pen.lineTo(at, y(most[bin]));
      });
      pen.strokeStyle = "#2f4b8f";
      pen.stroke();
      pen.fillStyle = MUTED;
      pen.fillText(shortened(name, 68), 8, y(50) + 4);
    });
    pen.fillStyle = INK;
    pen.fillRect(this.place(this.time) - left - 1, 0, 2, height);
  },
};
