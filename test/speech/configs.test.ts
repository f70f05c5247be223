import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { bytesSource } from "../../src/io/store.ts";
import { parakeetConfigFiles, parseParakeetConfig } from "../../src/speech/model/parakeet-config.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { readNemoConfig } from "../../src/speech/nemo/config.ts";
import { ODD_SPEECH } from "../support/speech-files.ts";

/** The 110M model's settings, laid out as a training recipe is. */
const RECIPE = `
name: hybrid
model:
  sample_rate: 16000
  model_defaults: { pred_hidden: 640, joint_hidden: "\${.pred_hidden}", tdt_durations: [0, 1, 2, 3, 4] }
  train_ds: { manifest_filepath: "???", num_workers: "\${oc.env:WORKERS}", itself: "\${model.train_ds}" }
  tokenizer: { dir: "???", type: bpe }
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: \${model.sample_rate}
    window_size: 0.025
    features: 80
    dither: 1.0e-05
  spec_augment: { freq_masks: 2, time_masks: 10, freq_width: 27, time_width: 0.05 }
  encoder:
    _target_: nemo.collections.asr.modules.ConformerEncoder
    feat_in: \${..preprocessor.features}
    n_layers: 17
    d_model: 512
    n_heads: 8
    subsampling: dw_striding
    subsampling_factor: 8
    subsampling_conv_channels: 256
    att_context_size: [-1, -1]
    xscaling: false
    conv_kernel_size: 9
    conv_context_size: null
  decoder:
    _target_: nemo.collections.asr.modules.RNNTDecoder
    prednet: { pred_hidden: "\${model.model_defaults.pred_hidden}", pred_rnn_layers: 1, t_max: null, dropout: 0.2 }
  joint:
    _target_: nemo.collections.asr.modules.RNNTJoint
    num_extra_outputs: 5
    jointnet: { joint_hidden: "\${model.model_defaults.joint_hidden}", activation: relu }
  aux_ctc:
    ctc_loss_weight: 0.3
    decoder: { _target_: nemo.collections.asr.modules.ConvASRDecoder, feat_in: null, num_classes: -1 }
  interctc: { loss_weights: [], apply_at_layers: [] }
  rnnt_reduction: mean_volume
  loss:
    loss_name: tdt
    tdt_kwargs: { fastemit_lambda: 0.0, clamp: -1.0, durations: "\${model.model_defaults.tdt_durations}", sigma: 0.02, omega: 0.1 }
`;
const [RECIPE_JSON, FILES] = [parse(RECIPE), parakeetConfigFiles(ODD_SPEECH, "float32")];
const FOLDER_JSON = { ...JSON.parse(FILES["config.json"]), ...JSON.parse(FILES["processor_config.json"]) };

function changed(json: object, changes: Record<string, unknown>) {
  const copy = JSON.parse(JSON.stringify(json));
  for (const [path, value] of Object.entries(changes)) {
    const keys = path.split(".");
    const last = keys.pop() as string;
    keys.reduce((object, key) => object[key], copy)[last] = value;
  }
  return copy;
}

const fromText = (text: string) => readNemoConfig(bytesSource("m.yaml", new TextEncoder().encode(text)));
const nemo = (changes = {}) => fromText(stringify({ model: changed(RECIPE_JSON.model, changes) }));
async function parakeet(changes = {}) {
  const json = changed(FOLDER_JSON, changes);
  return parseParakeetConfig(json, "config.json", { json, where: "processor_config.json" });
}

describe("NeMo's config", () => {
  test("the recipe, with its interpolations resolved, is the 110M preset with dropout", async () => {
    const dropout = {
      residual: 0.1,
      input: 0.1,
      positions: 0.1,
      activation: 0.1,
      attention: 0,
      predictor: 0.2,
      joint: 0,
    };
    expect(await fromText(RECIPE)).toEqual({ ...speechPreset("conformer-110m"), dropout });
  });

  test("the class decides whether aux_ctc is a head", async () => {
    expect((await nemo({ target: "rnnt_bpe_models.EncDecRNNTBPEModel" })).ctc).toBeUndefined();
    expect((await nemo({ target: "EncDecHybridRNNTCTCBPEModel" })).ctc).toEqual({ weight: 0.3 });
  });

  test("an absent key has the default of NeMo's class", async () => {
    const encoder = ["n_heads", "subsampling_factor", "subsampling_conv_channels", "xscaling", "conv_kernel_size"];
    const others = [
      "preprocessor.window_size",
      "preprocessor.features",
      "spec_augment",
      "aux_ctc.ctc_loss_weight",
      "rnnt_reduction",
    ];
    const absent = [...encoder.map((key) => `encoder.${key}`), ...others].map((key) => [key, undefined]);
    expect(
      await nemo({
        ...Object.fromEntries(absent),
        "encoder.feat_in": 64,
        "loss.tdt_kwargs": { durations: [0, 1, 2, 3, 4] },
      }),
    ).toMatchObject({
      mel: { window: 320, hop: 160, fftSize: 512, mels: 64 },
      masking: { frequencyMasks: 0, timeMasks: 0 },
      ...{ heads: 4, stages: 2, channels: 512, scaleInput: true, kernel: 31, hidden: 2048 },
      ctc: { weight: 0.5 },
      tdt: { sigma: 0, omega: 0, perToken: false },
    });
  });

  test.each<[string, unknown]>([
    ["encoder.subsampling", "striding"],
    ["encoder.subsampling", undefined],
    ["encoder.causal_downsampling", true],
    ["encoder.self_attention_model", "rel_pos_local_attn"],
    [
      "encoder.att_context_size",
      [
        [70, 13],
        [-1, -1],
      ],
    ],
    ["encoder.conv_context_size", "causal"],
    ["encoder.conv_context_size", [8, 0]],
    ["encoder.conv_norm_type", "layer_norm"],
    ["encoder.untie_biases", false],
    ["encoder.feat_out", 256],
    ["encoder.feat_in", 128],
    ["encoder._target_", "os.system"],
    ["encoder.n_layers", 1e6],
    ["encoder.d_model", "$" + "{model.encoder.d_model}"],
    ["encoder.ff_expansion_factor", 1.001],
    ["preprocessor.normalize", "NA"],
    ["preprocessor.window", "hamming"],
    ["preprocessor.highfreq", 4000],
    ["preprocessor.n_fft", 400],
    ["preprocessor.window_stride", 0],
    ["spec_augment.rect_masks", 5],
    ["tokenizer.type", "agg"],
    ["interctc.loss_weights", [0.3]],
    ["loss", undefined],
    ["loss.loss_name", "default"],
    ["loss.tdt_kwargs.fastemit_lambda", 0.005],
    ["loss.tdt_kwargs.durations", [0, 2, 1, 3, 4]],
    ["decoder.normalization_mode", "layer"],
    ["joint.jointnet.activation", "tanh"],
    ["joint.num_extra_outputs", 4],
  ])("%s = %j is refused by name", async (key, value) => {
    await expect(nemo({ [key]: value })).rejects.toThrow(`m.yaml: "${key}"`);
  });
});

describe("transformers' config", () => {
  test("an absent key has transformers' default, or the recipe's value", () => {
    const { mel, masking, tdt } = speechPreset("conformer-110m") ?? ODD_SPEECH;
    const common = { mel, masking, width: 1024, layers: 24, heads: 8, hidden: 4096, stages: 3, scaleInput: true };
    const read = (model_type: string) => parseParakeetConfig({ model_type }, "config.json");
    expect(read("parakeet_ctc")).toMatchObject({ ...common, vocabSize: 1024, ctc: { weight: 1 }, tdt: undefined });
    expect(read("parakeet_tdt")).toMatchObject({
      ...common,
      vocabSize: 8192,
      ctc: undefined,
      tdt: { ...tdt, predictorLayers: 2 },
    });
  });

  test("what is written is read back", async () => {
    expect(await parakeet()).toEqual(ODD_SPEECH);
  });

  test.each<[string, unknown, string?]>([
    ["encoder_config.intermediate_size", 1e12, "billion parameters"],
    ["model_type", "parakeet_rnnt", "parakeet_rnnt"],
    ["blank_token_id", 0],
    ["hidden_act", "tanh"],
    ["quantization_config", { bits: 4 }],
    ["encoder_config.hidden_act", "gelu"],
    ["encoder_config.subsampling_conv_stride", 3],
    ["encoder_config.subsampling_factor", 6],
    ["encoder_config.conv_kernel_size", 8],
    ["encoder_config.num_attention_heads", 4, "multiple of its 4 heads"],
    ["feature_extractor.feature_size", 80, '"feature_size" is 80, but the model takes 9'],
    ["feature_extractor.win_length", 2000, "longer than n_fft"],
  ])("%s = %j is refused by name", async (key, value, message = `"${key}"`) => {
    await expect(parakeet({ [key]: value })).rejects.toThrow(message);
  });
});
