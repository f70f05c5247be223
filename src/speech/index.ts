// What the runner and the playground may import from this folder. The package does not export it.

export { logMel } from "./audio/mel.ts";
export { writeWav } from "./audio/wav.ts";
export type { SpeechConfig } from "./model/config.ts";
export { GreedyDecoder } from "./model/greedy.ts";
export { speechPreset } from "./model/presets.ts";
export {
  loadSpeechModelOn,
  openRecognizer,
  openRecording,
  SPEECH_EVALUATE_SCHEMA,
  SPEECH_LOAD_SCHEMA,
  type SpeechLoadOptions,
  type SpeechModel,
  TRANSCRIBE_SCHEMA,
} from "./speech-model.ts";
