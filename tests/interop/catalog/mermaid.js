// mermaid.js CHROMIUM CHART...: the labels that Mermaid draws for each chart, or its error.
const fs = require("node:fs");
const [chromium, ...files] = process.argv.slice(2);

async function draw([chart, id]) {
  try {
    await mermaid.parse(chart);
  } catch (error) {
    return { error: String(error) };
  }
  document.body.innerHTML = (await mermaid.render(id, chart)).svg;
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    labels: all(".node .nodeLabel").map((label) => label.innerText),
    arrows: all(".flowchart-link").length,
    markup: all(".nodeLabel :is(img, a, em, strong, code, i, math)").length,
  };
}

require("./browser").inBrowser(chromium, async (page) => {
  await page.addScriptTag({ path: require.resolve("mermaid/dist/mermaid.min.js") });
  const charts = [];
  for (const [number, file] of files.entries()) {
    charts.push(await page.evaluate(draw, [fs.readFileSync(file, "utf8"), `chart${number}`]));
  }
  return { charts };
});
