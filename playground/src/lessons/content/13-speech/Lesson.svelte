<script lang="ts" module>
  export const title = "Speech";
  export const summary = "Turn sound into a picture, and teach a model to write down what you say.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";

  const studio = Promise.all([import("../../speech/ClipList.svelte"), import("../../speech/Trainer.svelte")]);
</script>

<p>
  A second of sound is 16,000 numbers, its <em>samples</em>, and none of them says much. So every 10 ms a short stretch
  is split into its frequencies, by a <em>short-time Fourier transform</em> (STFT). Those are pooled into
  <em>mel bands</em>, which widen with pitch, as the ear's do. The logarithm of each band's power, over time, is a
  <em>log-mel spectrogram</em>. This one is of a whistle that rises steadily:
</p>
<Cell name="example" label="A spectrogram" cpu />
<PyTorch
  code={`
    window = torch.hann_window(400)  # fades each stretch in and out
    spectrum = torch.stft(samples, 512, 160, 400, window, return_complex=True)
    log_mel = (bands @ spectrum.abs() ** 2 + 2**-24).log()  # bands is [mels, 257]
  `}
/>
<p>
  The line bends because the high bands are wider. An <em>encoder</em> reads such a picture. It is a transformer with no
  causal mask, and with <em>convolutions</em>: layers that slide a small set of weights along time, to mix each moment
  with its neighbours. It gives one vector, a <em>frame</em>, for every 80 ms.
</p>
<PyTorch
  code={`
    mixed = nn.Conv1d(mels, width, kernel_size=9, padding=4)(log_mel)
  `}
/>
<h2>Nobody says when</h2>
<p>
  A <em>transcript</em> tells what was said, but not in which frame. <em>Connectionist temporal classification</em>
  (CTC) lets each frame choose a token, called a <em>piece</em> in speech, or the <em>blank</em>, written <code>-</code>
  here. A choice for every frame is a <em>path</em>. To read one, merge the repeats and then drop the blanks:
  <code>- do do - re</code> and <code>do - - re re</code> both read "do re". The loss adds up the chances of all the
  paths that read as the transcript <Formula tex="y" />:
</p>
<Formula block tex={String.raw`L = -\ln \sum_{\pi \,\to\, y} \; \prod_t p_t(\pi_t)`} />
<PyTorch
  code={`
    log_probs = logits.log_softmax(dim=-1)  # [frames, 1 + pieces], the blank first
    lengths = [len(log_probs)], [len(transcript)]
    loss = F.ctc_loss(log_probs, transcript, *lengths, reduction="sum")
  `}
/>
<p>
  So the model finds the <em>alignment</em>, which frame goes with which piece, by itself. It also has a second output
  head, a <em>token-and-duration transducer</em> (TDT), which knows the text so far, and says after each choice how many
  frames to move on.
</p>
<h2>Teach it to listen</h2>
<p>
  These tunes are synthetic: each word is a note, made by code. Train on them as they are, or remove them, record a few
  words of your own several times, and type what you said. Your clips never leave this device. They are not stored
  either, so they last until the page is closed or reloaded.
</p>
{#await studio then [{ default: ClipList }, { default: Trainer }]}
  <ClipList />
  <Trainer />
{:catch}
  <p class="problem" role="alert">This part did not load. Check the connection, and reload the page.</p>
{/await}
<p>
  Watch the blank take every frame at first, since most frames of most paths are blank. Then the pieces break through. ▁
  marks the start of a word, and with so little text, a word is one piece. A piece need not sit on its sound, because
  each frame attends to the whole clip.
</p>
<p>
  Now look at a clip that it has not trained on, such as the last tune. A few clips are soon learnt by heart, and a new
  one often comes out as one of those. Real recognisers train in the same way on thousands of hours. In a clone of
  shadergrad's repository, with a file that lists your clips and their transcripts:
</p>
<p><code>npm ci</code><br><code>npx runner asr --train-data clips.jsonl</code></p>
<Exercise cpu>
  <p>
    Write CTC's rule for reading a path. This draft only drops the blanks. The check then uses your rule to add up the
    chances of every path through four frames.
  </p>
  {#snippet hint()}
    Keep a piece if it is not the blank, and differs from the one before it in the path. Do not drop the blanks first: a
    blank is the only way to tell "so so" from one long "so".
  {/snippet}
</Exercise>
