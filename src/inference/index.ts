// What the runner and the playground may import from this folder. The package does not export it.

export { promptFormOf, withPromptForm } from "../hf/generation-config.ts";
export type { SaveOptions } from "../hf/save.ts";
export { type Conversation, openConversation } from "./conversation.ts";
export { generateText } from "./generate.ts";
export {
  EVALUATE_SCHEMA,
  type EvaluateOptions,
  type LanguageModel,
  LOAD_SCHEMA,
  type LoadOptions,
  loadModelOn,
  openTrained,
} from "./language-model.ts";
export type { LearnEvent, LearnOptions } from "./learner.ts";
export { type Answer, answerLogProbs, sampleAnswers } from "./samples.ts";
