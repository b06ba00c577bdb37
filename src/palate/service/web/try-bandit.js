import { call } from "./api.js";
import { byId, complain, count, figure, make, nameOf, track } from "./dom.js";

const SHOWN = 50;
const fields = { context: byId("context"), arms: byId("offer") };

function parsed(name) {
  const text = fields[name].value;
  sessionStorage.setItem(`palate-${name}`, text);
  try {
    return JSON.parse(text.trim() || "null");
  } catch {
    throw new Error(`What you gave as the ${name} is not JSON. Names and text need double quotes.`);
  }
}

async function predict() {
  try {
    const { arms } = await call("/v1/predict", { context: parsed("context"), arms: parsed("arms") });
    const best = arms.toSorted((a, b) => b.mean - a.mean).slice(0, SHOWN);
    const ends = [Math.min(0, ...best.map(({ mean, std }) => mean - std)), Math.max(0, ...best.map(({ mean, std }) => mean + std))];
    byId("arms").replaceChildren(...best.map(({ mean, std, ...arm }) => make("li", "", make("b", "", nameOf(arm)),
      make("div", "meter", track(mean, mean - std, mean + std, ...ends), make("span", "score", `${figure(mean)} ± ${figure(std)}`)))));
    byId("legend").textContent = `The band is one standard deviation each way.${arms.length > SHOWN ? ` These are the best ${SHOWN} of ${count(arms.length)}.` : ""}`;
    complain();
  } catch (error) {
    byId("arms").replaceChildren();
    byId("legend").textContent = "There is no prediction yet.";
    complain(error, predict);
  }
}

for (const [name, field] of Object.entries(fields)) field.value = sessionStorage.getItem(`palate-${name}`) ?? "";
byId("ask").onsubmit = (event) => {
  event.preventDefault();
  predict();
};
predict();
