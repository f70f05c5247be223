// A rank that lives but gets nowhere has stalled. Whatever shows that it gets somewhere says so here: a collective call,
// a result from the GPU, a piece of a file read or written.

let progressed = false;

export function noteProgress(): void {
  progressed = true;
}

/** Whether there has been any since the last call. */
export function takeProgress(): boolean {
  const answer = progressed;
  progressed = false;
  return answer;
}
