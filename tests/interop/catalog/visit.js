// visit.js CHROMIUM PAGE...: what each page holds once a browser has drawn it.
const { pathToFileURL } = require("node:url");
const [chromium, ...files] = process.argv.slice(2);

function inspect() {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const boxOf = (node) => node.querySelector("rect").getBoundingClientRect();
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const nodes = all(".node");
  return {
    links: all("a").map((a) => new URL(a.getAttribute("href"), location).href),
    text: document.body.innerText,
    injected: "pwned" in window || all("img, script:not([src]), [onerror]").length > 0,
    spilling: all(".node text")
      .filter((text) => text.getBoundingClientRect().width > boxOf(text.parentNode).width)
      .map((text) => text.textContent),
    overlapping: nodes.some((a) => nodes.some((b) => a !== b && overlap(boxOf(a), boxOf(b)))),
    scrolled: all(".canvas").some((canvas) => canvas.scrollWidth > canvas.clientWidth),
  };
}

require("./browser").inBrowser(chromium, async (page) => {
  const pages = {};
  for (const file of files) {
    await page.setViewportSize({ width: 375, height: 800 });
    await page.goto(pathToFileURL(file).href);
    const fitsPhone = await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);
    await page.setViewportSize({ width: 1280, height: 800 });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    pages[file] = { ...(await page.evaluate(inspect)), fitsPhone };
  }
  return { pages };
});
