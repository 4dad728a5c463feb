// Conveniences only: every page works without this script.
"use strict";

const all = (selector) => document.querySelectorAll(selector);

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `hopd_zone=${encodeURIComponent(zone)}; Path=/; SameSite=Lax; Max-Age=31536000`;

async function copy(text) {
  if (navigator.clipboard) {
    return navigator.clipboard.writeText(text);
  }
  // Browsers have no clipboard API on plain HTTP.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

for (const button of all("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await copy(button.dataset.copy);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

for (const box of all("[data-tick-all]")) {
  box.hidden = false;
  box.addEventListener("change", () => all("input[name=link]").forEach((it) => (it.checked = box.checked)));
}

for (const kind of all("select[name=condition_kind]")) {
  const showExample = () => (kind.nextElementSibling.placeholder = `e.g. ${kind.selectedOptions[0].dataset.example}`);
  kind.addEventListener("change", showExample);
  showExample();
}

for (const form of all("form[method=post]")) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    // A double click must not make two links.
    const isRepeat = event.timeStamp - sentAt < 2000;
    if (isRepeat || (form.dataset.confirm && !window.confirm(form.dataset.confirm))) {
      event.preventDefault();
    } else {
      sentAt = event.timeStamp;
    }
  });
}

// A report's address then names its time zone, so that others see the same days.
for (const view of all("[data-address]")) {
  history.replaceState(null, "", view.dataset.address);
}

document.querySelector("[aria-invalid]")?.focus();
