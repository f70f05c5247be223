// A rank that is alive but makes no progress has stalled. Progress is noted here, for the heartbeat: a collective call,
// a result from the GPU, a shader being compiled, a piece of a file read or written.

/** A compiler shows no progress of its own. One that has not answered after this long is taken to hang. */
const LONGEST_TASK_MS = 30 * 60_000;

let progressed = false;
/** When each of them began. */
const tasks = new Map<Promise<unknown>, number>();

export function noteProgress(): void {
  progressed = true;
}

/** Counts as progress for as long as `task` is under way. */
export function progressUntil(task: Promise<unknown>): void {
  tasks.set(task, performance.now());
  const end = (): void => {
    tasks.delete(task);
    noteProgress();
  };
  task.then(end, end);
}

/** Whether there has been any since the last call. */
export function takeProgress(): boolean {
  const answer = progressed || [...tasks.values()].some((start) => performance.now() - start < LONGEST_TASK_MS);
  progressed = false;
  return answer;
}
