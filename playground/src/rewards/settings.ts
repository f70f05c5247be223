// What the GRPO stage's form needs to know of rewards.

/** What a run's record calls a reward that was written in the page. The runner continues it with a file of this name. */
export const REWARD_FILE = "reward.mjs";

export const EXAMPLE_REWARD = `// Partial credit: the share of the answer's characters that are right.
export default ({ prompt, completion, row }) => {
  const answer = String(row.answer);
  const right = [...answer].filter((c, i) => c === completion[i]);
  return right.length / Math.max(answer.length, completion.length);
};
`;
