// Signs the user in, and shows the view that the address names.

import * as activity from "./activity.js";
import { get, request, signIn } from "./api.js";
import { failure, part } from "./dom.js";
import * as query from "./query.js";
import * as rules from "./rules.js";
import * as sources from "./sources.js";

/** @type {Record<string, () => void>} What each view does when it is shown. */
const VIEWS = { query() {}, activity: activity.show, sources: sources.show, rules: rules.show };

const form = part("sign-in", HTMLFormElement);
const [user, password] = ["user", "password"].map((id) => part(id, HTMLInputElement));

async function enter() {
  /** @type {import("./api.js").Identity} */
  const identity = await get("login");
  part("who", HTMLElement).textContent = identity.user;
  for (const each of document.querySelectorAll(".tries-rules")) each.toggleAttribute("hidden", !identity.may_try_rules);
  form.hidden = true;
  part("console", HTMLElement).hidden = false;
  query.open();
  addEventListener("hashchange", route);
  route();
}

function route() {
  const links = [...document.querySelectorAll("a")];
  const name = links.find(({ hash }) => hash === location.hash)?.hash.slice(1) ?? "query";
  for (const link of links) link.ariaCurrent = String(link.hash === `#${name}`);
  for (const view of document.querySelectorAll("main")) view.hidden = view.id !== `${name}-view`;
  VIEWS[name]();
}

/** @param {unknown} [error] */
function ask(error) {
  form.hidden = false;
  part("refusal", HTMLElement).replaceChildren(...(error ? [failure(error, "Not signed in")] : []));
  password.focus();
}

form.onsubmit = (event) => {
  event.preventDefault();
  signIn(user.value, password.value).then(enter).catch(ask);
  password.value = "";
};

// Loading the page afresh leaves nothing of one user's results for the next.
addEventListener("signed-out", () => {
  sessionStorage.removeItem("token");
  location.reload();
});

part("sign-out", HTMLButtonElement).onclick = () =>
  request("DELETE", "login").finally(() => {
    sessionStorage.clear();
    location.reload();
  });

if (sessionStorage.getItem("token")) enter().catch(ask);
else ask();
