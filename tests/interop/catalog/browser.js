// A page in headless Chromium, with every request that is not for a file refused and noted.
const { chromium } = require("playwright-core");

exports.inBrowser = async (executablePath, work) => {
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    const faults = [];
    await page.route(/^(?!file:)/, (route) => route.abort());
    page.on("request", (r) => r.url().startsWith("file:") || faults.push(`asked for ${r.url()}`));
    page.on("requestfailed", (r) => faults.push(`could not load ${r.url()}`));
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    console.log(JSON.stringify({ ...(await work(page)), faults }));
  } finally {
    await browser.close();
  }
};
