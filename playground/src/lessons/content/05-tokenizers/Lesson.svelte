<script lang="ts" module>
  export const title = "Tokenizers";
  export const summary = "Train a byte-pair encoder, and see the pieces that a model reads.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  A model reads numbers, called <em>tokens</em>. A <em>tokenizer</em> turns text into tokens and back, and its
  <em>vocabulary</em> is all the tokens that it has. The simplest gives each byte of the text its own, from 0 to 255.
  That can spell anything, but it makes texts long, and a model pays for each token.
</p>
<PyTorch
  code={`
    ids = torch.tensor(list("whale".encode()))  # [119, 104, 97, 108, 101]
  `}
/>
<p>
  <em>Byte-pair encoding</em> (BPE) starts from bytes. It finds the most frequent pair of neighbours, makes that pair a
  new token, and repeats. After <Formula tex="n" /> merges the vocabulary has <Formula tex="256 + n" /> tokens. Frequent
  words become one token, and rare ones stay in pieces. This trains the library's BPE on the first chapters of
  <cite>Moby-Dick</cite>:
</p>
<Cell name="example" label="BPE on Moby-Dick" cpu />
<p>
  A tokenizer knows only its own text: "whale" is soon one token, and "smartphone" never is. Try a sentence in another
  language. A piece that is only part of a character shows as �. Each doubling of the vocabulary saves fewer tokens, and
  doubles the model's <em>embedding</em>: a table of parameters with a row for each token, in which the model looks up
  what it reads. PyTorch has no BPE of its own, so its users take <code>tokenizers</code> from <em>Hugging Face</em>, a
  company that hosts models and makes libraries for them.
</p>
<PyTorch
  code={`
    from tokenizers import ByteLevelBPETokenizer
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([book], vocab_size=512)
    pieces = tokenizer.encode("whale").tokens
  `}
/>
<Exercise cpu>
  <p>
    Write the heart of BPE. <code>merge</code> replaces each occurrence of a pair with a new token, from left to right.
    The check then trains a tokenizer with it.
  </p>
  {#snippet hint()}
    When <code>ids[i]</code> and <code>ids[i + 1]</code> are the pair, push the new token and skip one more place. So
    merging 7 and 7 in <code>[7, 7, 7]</code> leaves the last 7 alone.
  {/snippet}
</Exercise>
