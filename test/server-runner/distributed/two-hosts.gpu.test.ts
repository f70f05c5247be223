// Two network namespaces play two machines. They share the file system, and one cable joins them.

import { execFileSync, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { temporaryFolder } from "../../support/temporary-folder.ts";
import { MAIN, SMALL, TEXT } from "../runner-process.ts";
import { mpi, start } from "./jobs.ts";

const ADDRESSES = ["10.77.0.1", "10.77.0.2"];
const STEPS = 4;

const ip = (line: string): string => execFileSync("ip", line.split(" "), { encoding: "utf8" });
const canMakeHosts = spawnSync("unshare", ["--net", "--uts", "--mount", "ip", "link"]).status === 0;

/** The namespaces' names. In each, the link is named `cable`. */
function makeHosts(): string[] {
  const names = ADDRESSES.map(() => `shadergrad-${randomUUID()}`);
  for (const name of names) {
    ip(`netns add ${name}`);
    onTestFinished(() => void ip(`netns delete ${name}`));
  }
  ip(`-n ${names[0]} link add cable type veth peer name cable netns ${names[1]}`);
  for (const [index, name] of names.entries()) {
    ip(`-n ${name} address add ${ADDRESSES[index]}/24 dev cable`);
    for (const device of ["lo", "cable"]) ip(`-n ${name} link set ${device} up`);
  }
  return names;
}

test.skipIf(!(canMakeHosts && mpi?.family === "Open MPI") && !process.env.CI)(
  "a run on two hosts, over MPI's TCP transport, matches the run on one",
  async () => {
    const cwd = temporaryFolder();
    const [first, second] = makeHosts();
    writeFileSync(join(cwd, "text.txt"), TEXT.repeat(20));
    writeFileSync(join(cwd, "hosts"), ADDRESSES.map((address) => `${address} slots=1\n`).join(""));
    // As ssh would, this runs its arguments in a shell on the other host, with little environment and in another folder.
    const agent = `#!/bin/sh
shift; cd /
exec env -i PATH="$PATH" HOME="$HOME" MESA_SHADER_CACHE_DIR="$MESA_SHADER_CACHE_DIR" ip netns exec ${second} unshare --uts sh -c "hostname far-host; $*"
`;
    writeFileSync(join(cwd, "agent"), agent, { mode: 0o755 });

    const command = [
      process.execPath,
      MAIN,
      ...`pretrain ${SMALL} --train-data text.txt --gpus 2 --max-steps ${STEPS}`.split(" "),
    ];
    const alone = await start([...command, "--out", "one", "--transport", "local"], { cwd }).ended();
    expect(alone.code, alone.stderr).toBe(0);
    const env = {
      PATH: `${cwd}:${process.env.PATH}`,
      OMPI_MCA_plm_rsh_agent: "agent",
      OMPI_MCA_pml: "ob1",
      OMPI_MCA_btl: "self,tcp",
    };
    const twoHosts = await start(["ip", "netns", "exec", first, ...command, "--out", "two", "--hostfile", "hosts"], {
      cwd,
      env,
    }).ended();
    expect(twoHosts.code, twoHosts.stderr).toBe(0);
    expect(twoHosts.stderr).toContain("far-host");

    // A sum of two terms has only one order, so even the bits agree.
    const [one, two] = ["one", "two"].map((run) => readFileSync(join(cwd, run, "final/model.safetensors")));
    expect(two.equals(one)).toBe(true);
    // Each step, a model's worth of gradients must cross in each direction.
    const [{ stats64: traffic }] = JSON.parse(ip(`-n ${second} -json -statistics link show cable`));
    expect(Math.min(traffic.rx.bytes, traffic.tx.bytes)).toBeGreaterThan(0.9 * STEPS * one.length);
  },
);
