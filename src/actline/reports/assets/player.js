// The video that a click on a timeline seeks.

const player = {
  video: document.querySelector("#player video"),
  recording: null,
  wanted: 0,

  seek(recording, time) {
    if (!recording.video) return;
    byId("player").hidden = false;
    this.wanted = time / recording.rate;
    if (this.recording !== recording) {
      this.recording = recording;
      byId("playing").textContent = recording.id;
      this.load(recording.video);
    } else if (this.video.readyState) {
      this.video.currentTime = this.wanted;
    }
  },

  load(address) {
    this.recording.video = this.video.src = address;
    this.showMissing(false);
  },

  showMissing(isMissing) {
    byId("missing").hidden = !isMissing;
    this.video.hidden = isMissing;
  },

  // In the recording's own units; null unless its video is on show.
  timeIn(recording) {
    const isShown = this.recording === recording && !byId("player").hidden;
    return isShown && this.video.readyState ? this.video.currentTime * recording.rate : null;
  },
};

player.video.onloadedmetadata = () => {
  // A browser that knows only the sound's format plays that, and reports no error.
  player.showMissing(player.video.videoWidth === 0);
  player.video.currentTime = player.wanted;
};
player.video.onerror = () => player.showMissing(true);
document.querySelector("#missing input").onchange = ({ target }) => {
  if (target.files.length) player.load(URL.createObjectURL(target.files[0]));
  target.value = "";
};
byId("close").onclick = () => {
  player.video.pause();
  byId("player").hidden = true;
};
