import { type IncomingMessage, type RequestOptions, request } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { SERVE_FLAGS, serveRun } from "../../server-runner/reporters/serve.ts";
import { givenOptions } from "../../src/runs/index.ts";

async function serve() {
  const monitor = await serveRun(0);
  onTestFinished(() => monitor.close());
  const ask = (options: RequestOptions): Promise<IncomingMessage> =>
    new Promise((resolve, reject) => request(monitor.url, options, resolve).on("error", reject).end());
  return { monitor, ask };
}

test("--serve is a switch or a port", () => {
  const read = (serve: unknown): unknown => givenOptions(SERVE_FLAGS, { serve }).serve;
  expect([true, "false", "0", "1", "8000", 8000].map(read)).toEqual([true, false, 0, 1, 8000, 8000]);
  for (const wrong of ["65536", "-1", "0.0.0.0:80"]) expect(() => read(wrong)).toThrow("`serve` must be a port");
});

test("answers only GET, on its own routes, under this machine's names", async () => {
  const { monitor, ask } = await serve();
  expect(monitor.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/$/);
  const cases: [RequestOptions, number][] = [
    [{ path: "/" }, 200],
    [{ path: "/monitor.js", headers: { host: "localhost:9000" } }, 200],
    [{ path: "/licenses.md" }, 404],
    [{ path: "/../../package.json" }, 404],
    [{ path: "/events", method: "POST" }, 405],
    [{ path: "/events", headers: { host: "localhost.example.com" } }, 403],
  ];
  for (const [options, status] of cases) {
    const response = (await ask(options)).resume();
    expect(response.statusCode, JSON.stringify(options)).toBe(status);
    expect(response.headers["content-security-policy"]).toContain("default-src 'none'");
  }
});

test("a page that comes late gets all but the old progress events, and the last ones before the port closes", async () => {
  const { monitor, ask } = await serve();
  const note = { type: "note", message: "a\n\ndata: b" } as const;
  const failure = { type: "failure", message: "c" } as const;
  const progress = (step: number) => ({ type: "progress", step }) as const;
  for (const event of [progress(1), note, progress(2), progress(3)]) await monitor.report(event);
  const body = text(await ask({ path: "/events" }));
  await monitor.report(failure);
  await monitor.close();
  const events = [...(await body).matchAll(/^data: (.*)$/gm)].map(([, data]) => JSON.parse(data));
  expect(events).toEqual([note, progress(3), failure]);
});

test("a page that has stopped reading does not hold up the end", async () => {
  const { monitor, ask } = await serve();
  const stuck = await ask({ path: "/events" });
  await monitor.report({ type: "note", message: "a".repeat(2 ** 25) });
  await monitor.close();
  await expect(text(stuck)).rejects.toThrow("aborted");
});
