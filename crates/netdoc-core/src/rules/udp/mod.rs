pub(super) mod no_buffer_space;
pub(super) mod reply_from_other_address;
pub(super) mod udp_no_listener;
pub(super) mod udp_receive_buffer;
