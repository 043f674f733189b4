// The two ways in which the page names a channel.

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
