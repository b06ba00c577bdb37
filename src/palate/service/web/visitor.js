// The person on the Try-it page. The service has their answers, and this browser the rest.
import { call } from "./api.js";

const SAVED = "palate-visitor";
const MOST_REMEMBERED = 1000;
export const UNWANTED = "unwanted";
export const LIKED = "liked";

const stranger = () => ({ user: `try-${crypto.getRandomValues(new Uint32Array(2)).join("")}`, unseen: [], decisions: {}, steps: [], card: null });
const feedbackOf = (answer) => (answer === UNWANTED ? { skipped: true } : answer === LIKED ? { event: "purchase" } : { value: Number(answer) });

export class Visitor {
  answers = new Map(); // by item, oldest first. Each `answer` is UNWANTED, LIKED or a rating, as text.

  constructor(hasRatings) {
    this.hasRatings = hasRatings;
    this.recall();
  }

  // Another tab may have moved on.
  recall() {
    this.own = JSON.parse(localStorage.getItem(SAVED)) ?? stranger();
  }

  save() {
    for (const list of [this.own.steps, this.own.unseen]) list.splice(0, list.length - MOST_REMEMBERED);
    localStorage.setItem(SAVED, JSON.stringify(this.own));
  }

  ask(options) {
    return call("/v1/recommend", { user: this.own.user, exclude: this.own.unseen, skip_unknown: true, ...options });
  }

  async readAnswers() {
    const { feedback } = await call(`/v1/users/${this.own.user}`);
    const answerOf = (one) => (this.hasRatings && one.value != null ? String(one.value) : one.liked ? LIKED : UNWANTED);
    this.answers = new Map(feedback.map((one) => [one.item, { ...one, answer: answerOf(one) }]));
  }

  // A card is a real decision, so the dashboard counts it and what it earns.
  async card() {
    const { own } = this;
    if (own.card != null) {
      const kept = await call(`/v1/items/${encodeURIComponent(own.card)}`).catch(unlessRefused);
      if (kept) return kept;
    }
    const { items: [first], decision } = await this.ask({ k: 1 });
    own.card = first?.item;
    if (first) own.decisions[first.item] = decision;
    this.save();
    return first && call(`/v1/items/${encodeURIComponent(first.item)}`);
  }

  // `answers` must be fresh. Then it may be repeated, and a reply that was lost does no harm.
  async set(item, answer) {
    const pair = { user: this.own.user, item };
    if (this.answers.has(item)) await call("/v1/retract", pair);
    if (answer) await call("/v1/feedback", { ...pair, ...feedbackOf(answer), decision: this.own.decisions[item] });
  }

  // The step is noted first: an outage may leave it half done, and then Undo mends it.
  async answer(item, answer) {
    await this.readAnswers();
    const { steps } = this.own;
    const isRetry = steps.at(-1)?.unfinished && steps.at(-1).item === item;
    if (!isRetry) steps.push({ item, before: this.answers.get(item)?.answer, unfinished: true });
    this.save();
    await this.set(item, answer);
    steps.at(-1).unfinished = false;
    if (item === this.own.card) this.own.card = null;
  }

  hasNotSeen(item) {
    this.own.steps.push({ item, unseen: true });
    this.own.unseen.push(item);
    this.own.card = null;
  }

  startAgain() {
    this.own = { ...stranger(), steps: [{ earlier: this.own }] };
  }

  // A step is dropped only once it has been undone.
  async undo() {
    const step = this.own.steps.at(-1);
    if (!step) return;
    if (step.earlier) return void (this.own = step.earlier);
    if (step.unseen) this.own.unseen = this.own.unseen.filter((item) => item !== step.item);
    else await this.readAnswers().then(() => this.set(step.item, step.before)).catch(unlessRefused);
    this.own.steps.pop();
    this.own.card = step.item;
  }
}

// An item that was remembered may be unknown to the model that is served now.
function unlessRefused(error) {
  if (error.status !== 422) throw error;
}
