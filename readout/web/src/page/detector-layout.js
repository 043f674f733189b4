// Divides a channel map into detectors, and gives each channel a rectangle of its own.

import { quantile } from "./counting-statistics.js";

/** @import { Channel } from "./api.js" */
/** @typedef {{ x: number, y: number }} Point */
/**
 * A channel's rectangle. The unit is the usual distance between the detector's channels.
 * @typedef {Point & { channel: Channel, width: number, height: number }} Tile
 */
/**
 * @typedef {object} Detector
 * @property {string} name
 * @property {Channel[]} channels
 * @property {Tile[]} tiles They lie between 0 and `width`, and between 0 and `height`.
 * @property {number} width
 * @property {number} height
 * @property {(channel: Channel) => Channel[]} neighbours
 */
/** @typedef {Point & { channels: Channel[] }} Place */

const CHANNELS_PER_MODULE = 16;
/** Channels that are closer than this fraction of the usual distance share a place. */
const MIN_DISTANCE = 0.25;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 */
function groupBy(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** @param {number[]} values */
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
/** @param {number[]} values */
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

/**
 * Returns each point's nearest other point, and the side of the largest equal squares that fit on the two.
 * @template {Point} P
 * @param {P[]} points
 */
function findNearest(points) {
  const nearest = new Map(points.map((point) => [point, { other: point, distance: Infinity }]));
  const [columns, rows] = [points.map(({ x }) => x), points.map(({ y }) => y)].map(
    (all) => new Set(all).size,
  );
  const axis = columns >= rows ? "x" : "y";
  const sorted = points.toSorted((a, b) => a[axis] - b[axis]);
  for (const [index, point] of sorted.entries()) {
    let best = { other: point, distance: Infinity };
    for (const step of [-1, 1]) {
      for (let at = index + step; Math.abs(sorted[at]?.[axis] - point[axis]) < best.distance; at += step) {
        const other = sorted[at];
        const distance = Math.max(Math.abs(other.x - point.x), Math.abs(other.y - point.y));
        if (distance < best.distance) best = { other, distance };
      }
    }
    nearest.set(point, best);
  }
  return nearest;
}

/**
 * Returns the places of channels that have positions, in units of the usual distance between them.
 * @param {Channel[]} channels
 * @returns {Place[]}
 */
function findPlaces(channels) {
  const groups = [...groupBy(channels, ({ x, y }) => `${x} ${y}`).values()];
  const places = groups.map((group) => ({ x: Number(group[0].x), y: Number(group[0].y), channels: group }));
  const nearest = findNearest(places);
  const distances = [...nearest.values()].map(({ distance }) => distance).filter(Number.isFinite);
  const pitch = quantile(distances, 0.5) || 1;
  for (const [place, { other, distance }] of nearest) {
    if (distance < MIN_DISTANCE * pitch && other.channels.length)
      other.channels.push(...place.channels.splice(0));
  }
  const occupied = places.filter((place) => place.channels.length);
  return occupied.map((place) => ({ ...place, x: place.x / pitch, y: place.y / pitch }));
}

/**
 * Divides a square among the channels of one place.
 * @param {Place} place
 * @param {number} side
 * @returns {Tile[]}
 */
function tilesAt({ x, y, channels }, side) {
  const columns = Math.floor(Math.sqrt(channels.length));
  const width = side / columns;
  const height = side / Math.ceil(channels.length / columns);
  return channels.map((channel, index) => ({
    channel,
    x: x - side / 2 + width * (index % columns),
    y: y - side / 2 + height * Math.floor(index / columns),
    width,
    height,
  }));
}

/**
 * Returns a function that lists the channels at a channel's place and at the places around it.
 * @param {Place[]} places
 * @returns {Detector["neighbours"]}
 */
function neighbourFinder(places) {
  const placeOf = new Map(places.flatMap((place) => place.channels.map((channel) => [channel, place])));
  const grid = groupBy(places, ({ x, y }) => `${Math.floor(x)} ${Math.floor(y)}`);
  const steps = [-2, -1, 0, 1, 2];
  return (channel) => {
    const own = placeOf.get(channel);
    if (!own) return [];
    return steps
      .flatMap((dx) =>
        steps.flatMap((dy) => grid.get(`${Math.floor(own.x) + dx} ${Math.floor(own.y) + dy}`) ?? []),
      )
      .filter(({ x, y }) => Math.max(Math.abs(x - own.x), Math.abs(y - own.y)) < 1.5)
      .flatMap((place) => place.channels.filter((other) => other !== channel));
  };
}

/**
 * Lays out one detector. Channels with no position are put in rows below the others.
 * @param {string} name
 * @param {Channel[]} channels
 * @param {number} [rowLength] The length of those rows.
 * @returns {Detector}
 */
function layOut(name, channels, rowLength) {
  const places = findPlaces(channels.filter(({ x }) => x !== undefined));
  const placed = [...findNearest(places)].flatMap(([place, { distance }]) =>
    tilesAt(place, Math.min(1, distance)),
  );
  const left = least(placed.map(({ x }) => x));
  const top = least(placed.map(({ y }) => y));
  const tiles = placed.map((tile) => ({ ...tile, x: tile.x - left, y: tile.y - top }));
  const width = () => greatest(tiles.map((tile) => tile.x + tile.width));
  const height = () => greatest(tiles.map((tile) => tile.y + tile.height));

  const unplaced = channels.filter(({ x }) => x === undefined);
  const columns = rowLength ?? Math.max(Math.floor(width()), Math.ceil(Math.sqrt(unplaced.length)));
  const firstRow = tiles.length ? height() + 0.5 : 0;
  for (const [index, channel] of unplaced.entries()) {
    tiles.push({
      channel,
      x: index % columns,
      y: firstRow + Math.floor(index / columns),
      width: 1,
      height: 1,
    });
  }
  return { name, channels, tiles, width: width(), height: height(), neighbours: neighbourFinder(places) };
}

/** @type {WeakMap<Channel[], Detector[]>} */
const cache = new WeakMap();

/**
 * Returns the detectors of a channel map.
 * @param {Channel[]} channels
 */
export function layOutDetectors(channels) {
  const groups = () => [...groupBy(channels, ({ detector = "" }) => detector.toLowerCase()).values()];
  const detectors = cache.get(channels) ?? groups().map((own) => layOut(own[0].detector ?? "detector", own));
  cache.set(channels, detectors);
  return detectors;
}

/**
 * Makes up a detector for a graph that has no channel map: one row for each module that has had a hit.
 * @param {string[]} addresses
 */
export function layOutByModule(addresses) {
  const modules = new Set(
    addresses.filter((key) => key.includes("-")).map((key) => key.replace(/-\d+$/, "")),
  );
  const channels = [...modules].flatMap((module) => {
    const [roc, slot] = module.split("-").map(Number);
    return Array.from({ length: CHANNELS_PER_MODULE }, (_, channel) => ({
      roc,
      slot,
      channel,
      gain: 1,
      mask: false,
    }));
  });
  return channels.length ? [layOut("all modules", channels, CHANNELS_PER_MODULE)] : [];
}
