// The app's screens by path. `_SCREENS` in app.py lists the same paths.
//
// A screen is a module that exports `async function show(root, params, signal)`. It draws itself
// into the element `root` from the URL's query `params`. `signal` is aborted when the user leaves,
// so pass it to requests and to listeners on the window. An error that `show` throws is displayed.
//
// `tab` is the screen's link in the navigation bar, and `under` names the tab of a screen without one.
export const SCREENS = {
  "/": { title: "Overview", tab: true, module: "./overview.js" },
  "/episodes": { title: "Episodes", tab: true, module: "./episodes.js" },
  "/player": { title: "Player", under: "/episodes", module: "./player.js" },
  "/loss": { title: "Loss", tab: true, needsRun: true, module: "./loss.js" },
  "/batch": { title: "Batch", under: "/loss", module: "./batch.js" },
};
