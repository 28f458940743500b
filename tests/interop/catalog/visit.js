// visit.js CHROMIUM PAGE...: what each page holds once a browser has drawn it.
const { pathToFileURL } = require("node:url");
const [chromium, ...files] = process.argv.slice(2);

function inspect() {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const boxOf = (node) => node.querySelector("rect").getBoundingClientRect();
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const within = (a, b) => a.width <= b.width && a.top >= b.top && a.bottom <= b.bottom;
  const nodes = all(".node");
  return {
    links: all("a").map((a) => new URL(a.getAttribute("href"), location).href),
    text: document.body.innerText,
    injected: "pwned" in window || all("img, script:not([src]), [onerror]").length > 0,
    spilling: all(".node text")
      .filter((text) => !within(text.getBoundingClientRect(), boxOf(text.parentNode)))
      .concat(all(".frame-name").filter((name, n) => name.getBBox().width > all(".frame")[n].getBBox().width))
      .map((text) => text.textContent),
    overlapping: nodes.some((a) => nodes.some((b) => a !== b && overlap(boxOf(a), boxOf(b)))),
    scrolled: all(".canvas").some((canvas) => canvas.scrollWidth > canvas.clientWidth),
  };
}

// The text that is out of sight or past an edge. A figure scrolls, and has a button to fit it.
function cutOff() {
  const closed = [...document.querySelectorAll("details:not([open])")];
  closed.forEach((details) => (details.open = true));
  const found = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    if (!text.data.trim() || text.parentElement.closest(".canvas, thead, [hidden]")) continue;
    const range = document.createRange();
    range.selectNode(text);
    const { right, width } = range.getBoundingClientRect();
    const edge = (text.parentElement.closest(".table") ?? document.body).getBoundingClientRect().right;
    // White space that is kept may hang over the end of a line.
    const slack = text.parentElement.closest("pre") ? 16 : 1;
    if (!width || right > edge + slack) found.push(text.data);
  }
  closed.forEach((details) => (details.open = false));
  return found;
}

require("./browser").inBrowser(chromium, async (page) => {
  const pages = {};
  for (const file of files) {
    await page.setViewportSize({ width: 375, height: 800 });
    await page.goto(pathToFileURL(file).href);
    const fitsPhone = await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);
    const cut = await page.evaluate(cutOff);
    await page.setViewportSize({ width: 1280, height: 800 });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    cut.push(...(await page.evaluate(cutOff)));
    pages[file] = { ...(await page.evaluate(inspect)), fitsPhone, cut };
  }
  return { pages };
});
