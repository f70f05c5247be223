import { bars, mobyDick, tokens } from "lesson";
import { trainBpe } from "shadergrad/internal";

const book = await mobyDick();
const [seen, unseen] = [book.slice(0, 200_000), book.slice(200_000, 220_000)];
const sentence = "The captain photographed the whale with his smartphone.";

const counts = {};
for (const size of [256, 512, 1024, 2048]) {
  const tokenizer = await trainBpe([seen], size);
  const pieces = tokenizer.encode(sentence).map((id) => tokenizer.decode([id]));
  tokens(`A vocabulary of ${size}: ${pieces.length} tokens`, pieces);
  counts[`vocabulary ${size}`] = tokenizer.encode(unseen).length;
}
bars("Tokens in 20,000 characters that it has not seen", counts);
