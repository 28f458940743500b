// browse.js CHROMIUM INDEX QUERY...: searches and clicks its way through the shop's site.
const { pathToFileURL } = require("node:url");
const [chromium, index, ...queries] = process.argv.slice(2);

require("./browser").inBrowser(chromium, async (page) => {
  const results = () => page.locator("tr:visible td:first-child > a").allTextContents();
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const follow = async (selector, file) => {
    await page.click(selector);
    await page.waitForURL(`**/${file}`);
  };
  await page.goto(pathToFileURL(index).href);
  const found = {};
  const hits = {};
  for (const query of queries) {
    await page.fill("#search", query);
    found[query] = await results();
    hits[query] = await page.locator(".hits li:visible a").allTextContents();
  }

  await page.fill("#search", "coupon");
  await follow("tr:visible a", "product-orders.v1.html");
  await page.goBack();
  const afterBack = await results();

  await page.fill("#search", "");
  await follow("svg a:has-text('billing')", "pipeline-billing.html");
  await page.hover("svg a.streamlet:has-text('invoicer')");
  const lit = await page.locator(".node.lit").count();
  await follow("svg a.streamlet:has-text('invoicer')", "streamlet-billing.invoicer.html");
  await page.keyboard.press("/");
  await page.keyboard.type("insights\n");
  await page.waitForURL("**/index.html?q=insights");
  const fromAnotherPage = await results();

  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  return { found, hits, afterBack, lit, fromAnotherPage, backgrounds: [light, await background()] };
});
