// Requests to the server that served this page. The token lasts as long as the tab.

const TOKEN = "streamshard.token";
const LONG_INTEGER = `integer-${crypto.getRandomValues(new Uint32Array(4)).join("")}:`;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

export class ApiError extends Error {
  constructor(status, type, message) {
    super(message);
    Object.assign(this, { status, type });
  }
}

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

// A template tag that percent-encodes each value.
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export const get = (url) => request(url, { signal: AbortSignal.timeout(30_000) });

export const post = (url, body) =>
  request(url, { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json" } });

async function request(url, options) {
  const headers = { ...options.headers };
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response, body;
  try {
    response = await fetch(url, { ...options, headers });
    body = parse(await response.text());
  } catch {
    throw new ApiError(response?.status ?? 0, "Unreachable", "The server does not answer.");
  }
  if (response.ok) return body;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, body.error?.type, body.error?.message ?? response.statusText);
}

// JSON.parse would round a 64-bit balance, so long integers are read as BigInt.
function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) => (/^-?\d{16,}$/.test(token) ? `"${LONG_INTEGER}${token}"` : token));
  return JSON.parse(marked, (_, item) =>
    typeof item === "string" && item.startsWith(LONG_INTEGER) ? BigInt(item.slice(LONG_INTEGER.length)) : item,
  );
}

// Never more than one round at a time, and none while the tab is hidden.
export async function poll(signal, everyMs, round) {
  while (!signal.aborted) {
    const start = performance.now();
    if (!document.hidden) await round().catch(reportError);
    const pause = document.hidden ? 250 : Math.max(everyMs - (performance.now() - start), everyMs / 4);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
