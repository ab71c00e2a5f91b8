/// Declares records: structs that travel as indefinite maps with their fields in the order written.
///
/// An `Option` field is written as null when it is `None`, or left out if marked `optional`.
///
/// ```
/// as_wire::record! {
///     /// A greeting.
///     pub struct Hello { name: String = "name", mood: Option<String> = "mood" optional }
/// }
/// ```
#[macro_export]
macro_rules! record {
    (@write $writer:ident $key:literal $value:expr) => { $writer.field($key, $value) };
    (@write $writer:ident $key:literal $value:expr, optional) => { $writer.optional($key, $value) };
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $key:literal $($optional:ident)?),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        $vis struct $name {
            $($(#[$field_meta])* #[doc = concat!("Wire key `", $key, "`.")] $vis $field: $type,)*
        }

        impl $crate::Wire for $name {
            fn write(&self, writer: &mut $crate::Writer) {
                writer.begin();
                $($crate::record!(@write writer $key &self.$field $(, $optional)?);)*
                writer.end();
            }

            fn read(reader: &mut $crate::Reader<'_>) -> ::std::result::Result<Self, $crate::Error> {
                $(let mut $field: Option<$type> = None;)*
                reader.map(|reader| match &*reader.key()? {
                    $(key if key == $key.as_bytes() => reader.fill(&mut $field),)*
                    _ => reader.skip(),
                })?;
                Ok(Self { $($field: $field.or_else($crate::Wire::absent).ok_or($crate::Error::Missing($key))?,)* })
            }
        }
    )*};
}

/// Declares enums that travel as text. An unknown name makes the enclosing structure undecodable.
#[macro_export]
macro_rules! text_enum {
    ($(
        $(#[$meta:meta])*
        $vis:vis enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal),* $(,)? }
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name {
            $($(#[$variant_meta])* #[doc = concat!("`", $text, "` on the wire.")] $variant,)*
        }

        impl $name {
            /// The name on the wire.
            $vis fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl $crate::Wire for $name {
            fn write(&self, writer: &mut $crate::Writer) {
                writer.text(self.as_str());
            }

            fn read(reader: &mut $crate::Reader<'_>) -> ::std::result::Result<Self, $crate::Error> {
                match &*reader.text()? {
                    $($text => Ok(Self::$variant),)*
                    _ => Err($crate::Error::Invalid(stringify!($name))),
                }
            }
        }
    )*};
}
