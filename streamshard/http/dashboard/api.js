// Requests to the server that served this page. The token lasts as long as the tab.

import { parse } from "./json.js";

const TOKEN = "streamshard.token";

export class ApiError extends Error {
  constructor(status, type, message) {
    super(message);
    Object.assign(this, { status, type });
  }
}

export const setToken = (token) => (token === null ? sessionStorage.removeItem(TOKEN) : sessionStorage.setItem(TOKEN, token));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

// A template tag that percent-encodes each value.
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

// Leaves out what is null or undefined.
export function withQuery(base, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)));
  return query ? `${base}?${query}` : base;
}

export const getText = (url, signal) => request(url, { signal });

export const get = async (url) => parse(await getText(url));

export const post = async (url, body = {}) =>
  parse(await request(url, { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json" } }));

async function request(url, options) {
  const headers = { ...options.headers };
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response, text, error;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store" });
    text = await response.text();
    error = response.ok ? null : JSON.parse(text).error;
  } catch {
    const doubt = options.method === "POST" ? " Whether this took effect is unknown." : "";
    throw new ApiError(0, "Unreachable", `The server does not answer.${doubt}`);
  }
  if (response.ok) return text;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, error?.type, error?.message ?? response.statusText);
}
