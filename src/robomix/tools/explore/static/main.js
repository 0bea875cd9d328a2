// Starts the app: the navigation bar, the current screen, and the watch on the mixture file.

import { post } from "./api.js";
import { h } from "./dom.js";
import { mountEdits } from "./edits.js";
import { refresh, startRouter } from "./router.js";
import { SCREENS } from "./screens.js";
import { onChange, pollStatus, status, watchStatus } from "./status.js";

function drawNavigation() {
  const current = SCREENS[location.pathname].under ?? location.pathname;
  const tabs = Object.entries(SCREENS)
    .filter(([, screen]) => screen.tab && (status.run || !screen.needsRun))
    .map(([path, screen]) =>
      h("a", { href: path, "aria-current": path === current && "page" }, screen.title),
    );
  document.getElementById("tabs").replaceChildren(...tabs);
  const subject = document.getElementById("subject");
  subject.textContent = status.title ?? "";
  subject.title = [status.file, status.run].filter(Boolean).join("\n");
  document.title = [SCREENS[location.pathname].title, status.title, "robomix"].filter(Boolean).join(" · ");
}

await watchStatus();
startRouter(drawNavigation);
mountEdits(document.getElementById("nav-tools"));

document.getElementById("reload").addEventListener("click", async ({ target }) => {
  target.disabled = true;
  // If the request fails, the poll fails too and says so.
  await post("/api/reload").then(pollStatus, pollStatus);
  target.disabled = false;
});

// edits.js announces a save, so that the page need not wait for the next poll.
addEventListener("mixture-changed", pollStatus);

onChange(["version"], refresh);
