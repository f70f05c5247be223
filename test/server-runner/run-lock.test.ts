import { mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { lockLaunch, lockRun } from "../../server-runner/host/run-lock.ts";
import { InputError } from "../../src/errors.ts";
import { runInChild } from "../support/child-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const ownerOf = (folder: string): string => readFileSync(`${folder}/train.pid`, "utf8");

const lockInChild = (folder: string, then = "") =>
  runInChild(`await (await import("./server-runner/host/run-lock.ts")).lockRun(${JSON.stringify(folder)}); ${then}`);

test("train.pid holds this process's id until the lock is released, and empty folders go with it", async () => {
  const parent = temporaryFolder();
  const folder = `${parent}/new/run`;
  const unlock = await lockRun(folder);
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
  await unlock();
  expect(readdirSync(parent)).toEqual([]);
});

test("a second launch is refused and leaves the file alone", async () => {
  const folder = temporaryFolder();
  await lockRun(folder);
  expect(lockInChild(folder).stderr).toContain(
    `InputError: ${folder} is in use by a run with process id ${process.pid}`,
  );
  await expect(lockRun(folder)).rejects.toThrow(InputError);
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
});

test("exactly one of several launches takes over from a killed run", async () => {
  const folder = temporaryFolder();
  const killed = lockInChild(folder, `process.kill(process.pid, "SIGKILL");`);
  expect(ownerOf(folder)).toBe(`${killed.pid}\n`);
  const launches = await Promise.allSettled(Array.from({ length: 8 }, () => lockRun(folder)));
  expect(launches.filter(({ status }) => status === "fulfilled")).toHaveLength(1);
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
});

test.for([
  ["an empty file", ""],
  ["text", "running"],
  ["a process group", "-1"],
  ["our own id, from before a container's restart", `${process.pid}\n`],
])("a lock that holds %s is taken over", async ([, content]) => {
  const folder = temporaryFolder();
  writeFileSync(`${folder}/train.pid`, content);
  await lockRun(folder);
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
});

test("a launch that was killed while it took the lock does not block the next", async () => {
  const folder = temporaryFolder();
  mkdirSync(`${folder}/train.pid.turn`);
  utimesSync(`${folder}/train.pid.turn`, 0, 0);
  await lockRun(folder);
  expect(readdirSync(folder)).not.toContain("train.pid.turn");
});

test("unlocking twice does not release a later run's lock", async () => {
  const folder = temporaryFolder();
  const unlock = await lockRun(folder);
  await unlock();
  await lockRun(folder);
  await unlock();
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
});

test("a run whose lock another machine has taken writes nothing more, even of a file that it had begun", async () => {
  const [folder, store] = [temporaryFolder(), new FileStore()];
  const unlock = await lockRun(folder);
  await store.write(`${folder}/kept`, "theirs");
  async function* suspended(): AsyncIterable<Uint8Array> {
    yield Uint8Array.of(1);
    writeFileSync(
      `${folder}/.writer.pid.json`,
      JSON.stringify({ pid: process.pid, host: "node-7", namespace: "", started: "" }),
    );
  }
  const lost = "has lost its lock";
  await expect(store.write(`${folder}/kept`, suspended())).rejects.toThrow(lost);
  await expect(store.append(`${folder}/kept`, "ours")).rejects.toThrow(lost);
  await expect(store.rename(`${folder}/kept`, `${folder}/moved`)).rejects.toThrow(lost);
  await expect(store.remove(`${folder}/kept`)).rejects.toThrow(lost);
  await unlock();
  expect(readdirSync(folder).sort()).toEqual([".writer.pid", ".writer.pid.json", "kept"]);
  expect(readFileSync(`${folder}/kept`, "utf8")).toBe("theirs");
});

/** A lock as another process would have left it. The id is that of this test's parent, which is alive. */
async function lockedBy(change: object): Promise<{ folder: string; details: string }> {
  const folder = temporaryFolder();
  const details = `${folder}/.train.pid.json`;
  const unlock = await lockLaunch(folder);
  const own = JSON.parse(readFileSync(details, "utf8"));
  await unlock();
  writeFileSync(`${folder}/train.pid`, `${process.ppid}\n`);
  writeFileSync(details, JSON.stringify({ ...own, pid: process.ppid, ...change }));
  return { folder, details };
}

test.runIf(process.platform === "linux")("an id that another process has since been given is no owner", async () => {
  const { folder } = await lockedBy({ started: "0" });
  await lockRun(folder);
  expect(ownerOf(folder)).toBe(`${process.pid}\n`);
});

test.for([{ host: "node-7" }, { namespace: "another container's" }])(
  "an owner with %j is judged by its heartbeat, and not by its id",
  async (change) => {
    const { folder, details } = await lockedBy(change);
    const touch = (secondsAgo: number): void => utimesSync(details, 0, Date.now() / 1000 - secondsAgo);
    touch(10);
    await expect(lockRun(folder, { onWait: () => touch(0) })).rejects.toThrow(`process id ${process.ppid} on `);
    expect(ownerOf(folder)).toBe(`${process.ppid}\n`);
    touch(119.5);
    await lockRun(folder);
    expect(ownerOf(folder)).toBe(`${process.pid}\n`);
  },
);
