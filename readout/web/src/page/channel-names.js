// The ways in which the page names a channel.

/** @import { Channel } from "./api.js" */

/**
 * Returns a channel's address, as ROC-slot-channel.
 * @param {Channel} channel
 */
export const address = ({ roc, slot, channel }) => `${roc}-${slot}-${channel}`;

/**
 * Returns a channel's name in the channel map, or its address if it has no name.
 * @param {Channel} channel
 */
export const label = (channel) => channel.name || address(channel);

/**
 * Returns a channel's name with its address, or its address alone.
 * @param {Channel} channel
 */
export const title = (channel) => (channel.name ? `${channel.name} (${address(channel)})` : address(channel));
