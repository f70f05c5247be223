// Reads a .nemo archive: a tar of a config, a state dict and the tokenizer's files. The weights get the names that
// transformers gives them. Their shapes are the same in both libraries.

import { InputError } from "../../errors.ts";
import type { SafetensorsFile } from "../../io/safetensors.ts";
import type { ByteSource } from "../../io/store.ts";
import type { SpeechConfig } from "../model/config.ts";
import { parseNemoConfig, readNemoYaml, tokenizerFileOf } from "./config.ts";
import { openTorchFile } from "./torch-file.ts";

export const NEMO_CONFIG_FILE = "model_config.yaml";
export const NEMO_WEIGHTS_FILE = "model_weights.ckpt";

/** Parts of weight names: NeMo's, then transformers'. Where NeMo has two spellings, export uses the first. */
const NAMES = [
  ["encoder.pre_encode.conv.", "encoder.subsampling.layers."],
  ["encoder.pre_encode.out.", "encoder.subsampling.linear."],
  [".self_attn.linear_q.", ".self_attn.q_proj."],
  [".self_attn.linear_k.", ".self_attn.k_proj."],
  [".self_attn.linear_v.", ".self_attn.v_proj."],
  [".self_attn.linear_out.", ".self_attn.o_proj."],
  [".self_attn.linear_pos.", ".self_attn.relative_k_proj."],
  [".self_attn.pos_bias_", ".self_attn.bias_"],
  [".conv.batch_norm.", ".conv.norm."],
  ["ctc_decoder.decoder_layers.0.", "ctc_head."],
  ["decoder.decoder_layers.0.", "ctc_head."],
  ["decoder.prediction.embed.", "decoder.embedding."],
  ["decoder.prediction.dec_rnn.lstm.", "decoder.lstm."],
  ["joint.enc.", "encoder_projector."],
  ["joint.pred.", "decoder.decoder_projector."],
  // The joint network's output layer is at index 2 if the model has dropout, and otherwise at 1.
  ["joint.joint_net.2.", "joint.head."],
  ["joint.joint_net.1.", "joint.head."],
];

/** Buffers to skip: batch norm's unused counter, and the window and mel filterbank, which the config determines. */
const DERIVED = /\.num_batches_tracked$|^preprocessor\.featurizer\.(window|fb)$/;

function renamed(name: string, from: number): string {
  const pair = NAMES.find((parts) => name.includes(parts[from]));
  return pair ? name.replace(pair[from], pair[1 - from]) : name;
}

export function nemoNameOf(name: string, { tdt, dropout }: SpeechConfig): string {
  const nemoName = dropout.joint > 0 ? renamed(name, 1) : renamed(name, 1).replace("joint_net.2", "joint_net.1");
  // Without a transducer, NeMo calls the CTC head "decoder".
  return tdt ? nemoName : nemoName.replace(/^ctc_/, "");
}

export interface NemoModel {
  readonly config: SpeechConfig;
  readonly weights: SafetensorsFile;
  /** A SentencePiece model. */
  readonly tokenizer: ByteSource;
}

/** `files` are the names in the archive, or in the folder that it was unpacked to. */
export async function openNemoFiles(
  where: string,
  files: readonly string[],
  open: (file: string) => Promise<ByteSource>,
): Promise<NemoModel> {
  // Some archives have everything in one folder.
  const root =
    files.find((file) => `/${file}`.endsWith(`/${NEMO_CONFIG_FILE}`))?.slice(0, -NEMO_CONFIG_FILE.length) ?? "";
  const need = (file: string): Promise<ByteSource> => {
    if (files.includes(root + file)) return open(root + file);
    throw new InputError(`${where} has no ${JSON.stringify(file)}, so it is not a whole NeMo model.`);
  };
  const yaml = await need(NEMO_CONFIG_FILE);
  const settings = await readNemoYaml(yaml);
  const config = parseNemoConfig(settings, yaml.name);
  const state = await openTorchFile(await need(NEMO_WEIGHTS_FILE));

  const kept = [...state.tensors].filter(([name]) => !DERIVED.test(name));
  const storedAs = new Map(kept.map(([name]) => [renamed(name, 0), name]));
  const weights: SafetensorsFile = {
    ...state,
    tensors: new Map(kept.map(([name, info]) => [renamed(name, 0), info])),
    readFloats: (name, start, count) => state.readFloats(storedAs.get(name) ?? name, start, count),
  };
  return { config, weights, tokenizer: await need(tokenizerFileOf(settings)) };
}
